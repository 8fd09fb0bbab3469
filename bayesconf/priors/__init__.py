"""Priors. A prior's name stands for the object with its defaults."""

from bayesconf.priors.base import Density, Prior
from bayesconf.priors.custom import Custom
from bayesconf.priors.declared import Declared
from bayesconf.priors.flat import Flat
from bayesconf.priors.independence import IndependenceJeffreys
from bayesconf.priors.jeffreys import Jeffreys
from bayesconf.priors.reference import Reference

__all__ = [
    "Custom",
    "Declared",
    "Density",
    "Flat",
    "IndependenceJeffreys",
    "Jeffreys",
    "Prior",
    "Reference",
]

_DEFAULTS = (Flat(), Jeffreys(), Reference(), IndependenceJeffreys(), Declared())
BY_NAME: dict[str, Prior] = {prior.name: prior for prior in _DEFAULTS}
