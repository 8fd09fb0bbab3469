"""Priors. A prior's name stands for the object with its defaults."""

from bayesconf.priors.base import Density, Prior
from bayesconf.priors.custom import Custom
from bayesconf.priors.declared import Declared
from bayesconf.priors.flat import Flat
from bayesconf.priors.jeffreys import Jeffreys

__all__ = ["Custom", "Declared", "Density", "Flat", "Jeffreys", "Prior"]

BY_NAME: dict[str, Prior] = {prior.name: prior for prior in (Flat(), Jeffreys(), Declared())}
