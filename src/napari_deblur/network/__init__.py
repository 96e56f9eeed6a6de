"""The CNNs that fuse several estimates into one image, and their files."""
