"""Recipes for confidence distributions. A method's name stands for the object with its defaults."""

from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Method
from bayesconf.methods.profile import Profile
from bayesconf.methods.rstar import RStar
from bayesconf.methods.wald import Wald

__all__ = ["Fitted", "Method", "Profile", "RStar", "Sample", "Wald"]

BY_NAME: dict[str, Method] = {
    method.name: method for method in (RStar(name="auto"), Wald(), Profile(), RStar())
}
