"""Classical deconvolution, on tensors."""
