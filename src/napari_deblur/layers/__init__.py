"""napari layers in and out, for widgets and scripts."""
