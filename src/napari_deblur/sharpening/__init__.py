"""Sharpening with no kernel: matrix regression and gradient evolution, on tensors."""
