"""The only package that reads PyMC and PyTensor graphs."""
