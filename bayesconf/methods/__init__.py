"""Recipes for confidence distributions. A method's name stands for the object with its defaults."""

from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.auto import Auto
from bayesconf.methods.bartlett import Bartlett
from bayesconf.methods.base import Method
from bayesconf.methods.bhhj import BHHJ
from bayesconf.methods.bootstrap import Bootstrap
from bayesconf.methods.conditional import Conditional
from bayesconf.methods.fiducial import Fiducial
from bayesconf.methods.median import Median
from bayesconf.methods.pivot import Pivot
from bayesconf.methods.plugin import PlugIn
from bayesconf.methods.profile import Profile
from bayesconf.methods.rstar import RStar
from bayesconf.methods.sandwich import Sandwich
from bayesconf.methods.simulated import Simulated
from bayesconf.methods.wald import Wald

__all__ = [
    "BHHJ",
    "Auto",
    "Bartlett",
    "Bootstrap",
    "Conditional",
    "Fiducial",
    "Fitted",
    "Median",
    "Method",
    "Pivot",
    "PlugIn",
    "Profile",
    "RStar",
    "Sample",
    "Sandwich",
    "Simulated",
    "Wald",
]

_DEFAULTS = (
    Auto(),
    Wald(),
    Profile(),
    RStar(),
    Simulated(),
    Conditional(),
    Bartlett(),
    Median(),
    Bootstrap(),
    Sandwich(),
    Fiducial(),
    PlugIn(),
)
BY_NAME: dict[str, Method] = {method.name: method for method in _DEFAULTS}
