"""Blur and its adjoint, gradients, the frame's edge and the noise level, on tensors."""
