"""A better PSF from the image itself, on tensors."""
