"""Log densities that stay accurate on the way to a limiting family.

The negative binomial, Student and beta-binomial densities tend to the Poisson, normal and binomial
as one parameter grows. Data without overdispersion or heavy tails put the maximum there, and the
usual formulas then subtract huge log-gamma values whose rounding errors look like modes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from bayesconf.bridge import distributions
from bayesconf.bridge.families import log_odds


def _stirling(x: Variable) -> Variable:
    v = 1 / (x * x)
    return (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v / 1680))) / x


def _rising(a: Variable, y: Variable) -> Variable:
    """log(Gamma(a + y) / (Gamma(a) a^y)), which tends to zero as a grows."""
    large = pt.maximum(a, 20.0)
    series = (large + y - 0.5) * pt.log1p(y / large) - y + _stirling(large + y) - _stirling(large)
    return pt.switch(a > 30, series, pt.gammaln(a + y) - pt.gammaln(a) - y * pt.log(a))


def _negative_binomial(y: Variable, size: Variable, p: Variable) -> Variable:
    odds = -log_odds(p)
    counted = pt.switch(y > 0, y * (odds + pt.log(size) - pt.softplus(odds)), 0.0)
    value = _rising(size, y) + counted - size * pt.softplus(odds) - pt.gammaln(y + 1.0)
    return check_parameters(pt.switch(y < 0, -np.inf, value), p >= 0, p <= 1, size > 0)


def _student(y: Variable, df: Variable, centre: Variable, scale: Variable) -> Variable:
    tail = (df + 1) / 2 * pt.log1p(pt.sqr((y - centre) / scale) / df)
    value = _rising(df / 2, 0.5) - 0.5 * np.log(2 * np.pi) - pt.log(scale) - tail
    return check_parameters(value, scale > 0, df > 0)


def _beta_binomial(y: Variable, n: Variable, a: Variable, b: Variable) -> Variable:
    ways = pt.gammaln(n + 1.0) - pt.gammaln(y + 1.0) - pt.gammaln(n - y + 1.0)
    binomial = ways - y * pt.log1p(b / a) - (n - y) * pt.log1p(a / b)
    value = binomial + _rising(a, y) + _rising(b, n - y) - _rising(a + b, n)
    return check_parameters(pt.switch((y < 0) | (y > n), -np.inf, value), n >= 0, a > 0, b > 0)


_FORMULAS: dict[str, Callable[..., Variable]] = {
    "NegBinomial": _negative_binomial,
    "StudentT": _student,
    "BetaBinomial": _beta_binomial,
}


@cache
def _subclass(kind: type, name: str) -> type:
    """PyMC dispatches on the class, so our own keeps the formula out of the user's models."""
    own = type(kind.__name__, (kind,), {})

    @_logprob.register(own)
    def logp(op: Any, values: Any, *inputs: Variable, **_: Any) -> Variable:
        given = op.dist_params(op.make_node(*inputs))
        return _FORMULAS[name](pt.cast(values[0], "float64"), *given)

    return own


def stabilised(rv: Variable) -> Variable:
    """The same distribution, with these formulas for itself or its components."""
    name = distributions.family(rv)
    if name == "Mixture":
        parts = {old: stabilised(old) for old in distributions.components(rv)}
        changed = {old: new for old, new in parts.items() if new is not old}
        return clone_replace([rv], changed)[0] if changed else rv
    if name not in _FORMULAS or distributions.is_custom(rv):
        return rv
    node = rv.owner.clone()
    node.op = object.__new__(_subclass(rv.owner.op.__class__, name))
    node.op.__dict__.update(rv.owner.op.__dict__)
    return node.outputs[rv.index]
