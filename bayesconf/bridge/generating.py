"""How continuous data would move with the parameters, were the noise behind them held fixed."""

from typing import Any

import jax.numpy as jnp
import pymc as pm
import pytensor.tensor as pt
from jax.scipy.linalg import solve_triangular
from jax.tree_util import Partial
from pytensor.graph.basic import Variable

from bayesconf._types import Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.observations import Observations
from bayesconf.bridge.quadrature import LOCATION_SCALE, guide_for
from bayesconf.bridge.terms import Term
from bayesconf.errors import NotApplicableError


def log_cdf(rv: Variable, value: Variable, name: str, who: str) -> Variable:
    try:
        return pm.logcdf(rv, value, warn_rvs=False)
    except NotImplementedError:
        raise NotApplicableError(
            f"{who} needs the distribution function of {name!r}, which PyMC does not have for "
            f"{distributions.family(rv)}. Declare it as a CustomDist with a logcdf."
        ) from None


def has_atoms(rv: Variable) -> bool:
    """Whether a variable with real values puts mass on single points."""
    guide = guide_for(rv)
    return distributions.family(rv) in ("Censored", "Hurdle") or bool(guide and guide.atoms)


def motion(observations: Observations) -> Function:
    """``motion(moved, theta, data)``, a vector whose derivative in ``moved`` at theta is dy/dtheta.

    With F(y; theta) held fixed that is -(dF/dtheta) / f. A location and a scale give it directly.
    """
    terms = [term for term in observations.terms if observations.moves(*term.rv.owner.inputs)]
    return Partial(_joined, tuple(_of_term(observations, term) for term in terms))


def _of_term(observations: Observations, term: Term) -> Function:
    rv, who = term.rv, observations.who
    name, p = distributions.family(rv), distributions.arguments(rv)
    if term.data.dtype.kind != "f" or has_atoms(rv) or term.censoring:
        fault = "is discrete" if term.data.dtype.kind != "f" else "has point masses"
        raise NotApplicableError(f"{who} needs continuous data, but {term.name!r} {fault}.")
    if name == "MvNormal" or (name == "MvStudentT" and not observations.moves(p[0])):
        parts = [p[-2], pt.linalg.cholesky(p[-1]), term.value]
        return Partial(_by_factor, observations.function(parts))
    if name in LOCATION_SCALE:
        location, scale = (p[i] for i in LOCATION_SCALE[name])
        if not observations.moves(*(x for i, x in enumerate(p) if i not in LOCATION_SCALE[name])):
            return Partial(_by_scale, observations.function([location, scale, term.value]))
    parts = [log_cdf(rv, term.value, term.name, who), term.logp]
    return Partial(_by_cdf, observations.function(parts))


def _joined(parts: tuple[Function, ...], *arguments: Any) -> Tensor:
    return jnp.concatenate([part(*arguments).ravel() for part in parts])


def _by_scale(parts: Function, moved: Any, theta: Any, data: Any) -> Tensor:
    location, scale, y = parts(theta, data)
    new_location, new_scale, _ = parts(moved, data)
    return new_location + new_scale * (y - location) / scale


def _by_factor(parts: Function, moved: Any, theta: Any, data: Any) -> Tensor:
    location, factor, y = parts(theta, data)
    new_location, new_factor, _ = parts(moved, data)
    inverse = solve_triangular(factor, jnp.eye(y.shape[-1]) + 0 * factor, lower=True)
    return new_location + ((new_factor @ inverse) * (y - location)[..., None, :]).sum(-1)


def _by_cdf(parts: Function, moved: Any, theta: Any, data: Any) -> Tensor:
    below, density = parts(theta, data)
    return -jnp.exp(below - density) * parts(moved, data)[0]
