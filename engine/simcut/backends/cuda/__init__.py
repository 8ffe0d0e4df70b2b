"""The GPU engine: Triton kernels, and the host code that launches them."""
