"""Simulated blur, inexact kernels and the training loop."""
