"""Foci that are not one smooth function of the parameters: discrete, still to be seen, or two."""
