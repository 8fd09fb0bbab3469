"""Compiled likelihood kernels, and the NumPy optimiser and profiler that drive them."""
