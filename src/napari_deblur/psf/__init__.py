"""The PSF type, its models, its repairs, and beads."""
