"""The software behind a result."""

import platform
from importlib.metadata import version

import bayesconf

_PACKAGES = ("pymc", "pytensor", "jax", "numpy", "scipy", "xarray")


def versions() -> dict[str, str]:
    own = {"bayesconf": bayesconf.__version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _PACKAGES}
