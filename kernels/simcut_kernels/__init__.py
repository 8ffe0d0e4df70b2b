"""Numba kernels for simcut. They operate on NumPy arrays and are not a public interface."""
