"""Log densities that are more accurate, or much quicker, than the general ones.

The negative binomial, Student and beta-binomial densities tend to the Poisson, normal and binomial
as one parameter grows. Data without overdispersion or heavy tails put the maximum there, and the
usual formulas then subtract huge log-gamma values whose rounding errors look like modes. The
truncated normal tends likewise to the exponential. The rest skip the round trip through a link
function, and the checks that it makes needless.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace

from bayesconf.bridge import distributions
from bayesconf.bridge.families import log_odds, standard_form
from bayesconf.bridge.graphs import behind


def _stirling(x: Variable) -> Variable:
    inverse = 1 / x
    v = inverse * inverse
    return (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v * (1 / 1680)))) * inverse


def _rising(a: Variable, y: Variable) -> Variable:
    """log(Gamma(a + y) / (Gamma(a) a^y)), which tends to zero as a grows."""
    large = pt.maximum(a, 20.0)
    series = (large + y - 0.5) * pt.log1p(y / large) - y + _stirling(large + y) - _stirling(large)
    return pt.switch(a > 30, series, pt.gammaln(a + y) - pt.gammaln(a) - y * pt.log(a))


def _log_factorial(y: Variable) -> Variable:
    """By a short table and Stirling's series, in operations that vectorise."""
    x = y + 1.0
    value = (x - 0.5) * pt.log(x) - x + 0.5 * np.log(2 * np.pi) + _stirling(x)
    for k in range(9):
        value = pt.switch(pt.eq(y, k), np.float64(math.lgamma(k + 1)), value)
    return value


def _bernoulli(y: Variable, p: Variable) -> Variable | None:
    if (odds := behind("Sigmoid", p)) is None:
        return None
    return pt.switch((y < 0) | (y > 1), -np.inf, -pt.softplus((1 - 2 * y) * odds))


def _binomial(y: Variable, n: Variable, p: Variable) -> Variable | None:
    if (odds := behind("Sigmoid", p)) is None:
        return None
    ways = _log_factorial(pt.cast(n, "float64")) - _log_factorial(y) - _log_factorial(n - y)
    # Counting the rarer outcome keeps every digit when the other is nearly certain.
    side = pt.switch(odds > 0, -1.0, 1.0)
    rare = pt.switch(odds > 0, n - y, y)
    value = ways + pt.switch(rare > 0, rare * side * odds, 0.0) - n * pt.softplus(side * odds)
    return pt.switch((y < 0) | (y > n), -np.inf, value)


def _poisson(y: Variable, mean: Variable) -> Variable:
    if (log_mean := behind("Exp", mean)) is not None:
        value = pt.switch(y > 0, y * log_mean, 0.0) - mean
    else:
        value = check_parameters(pt.switch(y > 0, y * pt.log(mean), 0.0) - mean, mean >= 0)
    return pt.switch(y < 0, -np.inf, value - _log_factorial(y))


def _negative_binomial(y: Variable, size: Variable, p: Variable) -> Variable:
    odds = -log_odds(p)
    counted = pt.switch(y > 0, y * (odds + pt.log(size) - pt.softplus(odds)), 0.0)
    value = _rising(size, y) + counted - size * pt.softplus(odds) - _log_factorial(y)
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


def _is_absent(end: Variable) -> bool:
    return isinstance(end, Constant) and bool(np.isinf(end.data).all())


def _truncated_normal(
    y: Variable, centre: Variable, scale: Variable, lower: Variable, upper: Variable
) -> Variable:
    """Where the centre lies beyond an end, everything is measured from that end."""
    is_one_sided = _is_absent(lower) or _is_absent(upper)
    is_low = np.bool_(_is_absent(upper)) if is_one_sided else centre - lower < upper - centre
    unit, end = pt.switch(is_low, 1.0, -1.0) * np.sqrt(0.5) / scale, pt.switch(is_low, lower, upper)
    near, distance = unit * (end - centre), unit * (y - end)
    scaled, plain = pt.erfcx(near), pt.erfc(near)
    if not is_one_sided:
        width, far = abs(unit) * (upper - lower), unit * (pt.switch(is_low, upper, lower) - centre)
        scaled -= pt.exp(-width * (width + 2 * near)) * pt.erfcx(far)
        plain = pt.erf(far) - pt.erf(near)
    square = pt.switch(near > 0, distance * (distance + 2 * near), pt.sqr(unit * (y - centre)))
    value = -square - pt.log(np.sqrt(np.pi / 2) * scale * pt.switch(near > 0, scaled, plain))
    value = pt.switch((y < lower) | (y > upper), -np.inf, value)
    return check_parameters(value, scale > 0, lower < upper)


_FORMULAS: dict[str, Callable[..., Variable | None]] = {
    "Bernoulli": _bernoulli,
    "Binomial": _binomial,
    "Poisson": _poisson,
    "NegBinomial": _negative_binomial,
    "StudentT": _student,
    "BetaBinomial": _beta_binomial,
    "TruncatedNormal": _truncated_normal,
}


@cache
def _subclass(kind: type, name: str) -> type:
    """PyMC dispatches on the class, so our own keeps the formula out of the user's models."""
    own = type(kind.__name__, (kind,), {})

    @_logprob.register(own)
    def logp(op: Any, values: Any, *inputs: Variable, **options: Any) -> Variable:
        given = op.dist_params(op.make_node(*inputs))
        found = _FORMULAS[name](pt.cast(values[0], "float64"), *given)
        return _logprob.dispatch(kind)(op, values, *inputs, **options) if found is None else found

    return own


def _log_normal_tail(x: Variable) -> Variable:
    # One test picks both branches, so that the derivative at zero has the right sign.
    above = pt.log(pt.erfcx(pt.switch(x > 0, x, -x) / np.sqrt(2)) / 2) - x**2 / 2
    return pt.switch(x > 0, above, pt.log1mexp(above))


#: For each standard law, its log density and the log of its upper tail.
_LAWS: dict[str, tuple[Callable[[Variable], Variable], ...]] = {
    "norm": (lambda x: -(x**2 + np.log(2 * np.pi)) / 2, _log_normal_tail),
    "logistic": (lambda x: x - 2 * pt.softplus(x), lambda x: -pt.softplus(x)),
    "gumbel_l": (lambda x: x - pt.exp(x), lambda x: -pt.exp(x)),
    "gumbel_r": (lambda x: -x - pt.exp(-x), lambda x: pt.log1mexp(-pt.exp(-x))),
}


def censored_density(rv: Variable, y: Variable) -> Variable | None:
    """For a censored location-scale family, from tails that never round to zero."""
    if distributions.family(rv) != "Censored" or (form := standard_form(rv)) is None:
        return None
    lower, upper = distributions.arguments(rv)[1:]
    line = pt.log(y) if form.is_log else y
    x = (line - form.centre) / form.scale
    value = _LAWS[form.law][0](x) - pt.log(form.scale) - (line if form.is_log else 0.0)
    if distributions.family(distributions.base(rv)) == "Exponential":
        value = -form.centre - pt.exp(x)
    value = pt.switch(pt.eq(y, upper), _LAWS[form.law][1](x), value)
    if not _is_absent(lower):
        value = pt.switch(pt.eq(y, lower), _LAWS[form.mirror][1](-x), value)
    value = pt.switch((y < lower) | (y > upper) | pt.isnan(x), -np.inf, value)
    return check_parameters(value, form.scale > 0)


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
