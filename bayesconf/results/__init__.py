"""Distributions, comparisons and studies: plain NumPy and xarray objects."""
