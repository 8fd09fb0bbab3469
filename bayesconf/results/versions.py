"""The software behind a result."""

import platform
from functools import cache
from importlib.metadata import version

import bayesconf

_PACKAGES = ("pymc", "pytensor", "jax", "numpy", "scipy", "xarray")


@cache
def _installed() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}


def versions() -> dict[str, str]:
    own = {"bayesconf": bayesconf.__version__, "python": platform.python_version()}
    return own | _installed()
