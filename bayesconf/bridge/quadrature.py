"""Nodes and weights for expectations over one scalar observation, placed by its parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.scipy.special import ndtr
from jax.tree_util import register_static
from pytensor.graph.basic import Variable

from bayesconf._types import Tensor
from bayesconf.bridge import distributions

_STEPS = np.linspace(-3.9, 4.2, 56)
#: Double-exponential rule for a half-line, in units of the spread.
_DISTANCES = np.exp(np.sinh(_STEPS))
_WIDTHS = _DISTANCES * np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])
_EXACT, _SMOOTH = 24, 64

#: For location-scale families, the positions of the location and the scale.
LOCATION_SCALE = {
    **dict.fromkeys(("Cauchy", "Logistic", "Gumbel", "Moyal", "Laplace", "SkewNormal"), (0, 1)),
    "Normal": (0, 1),
    "StudentT": (1, 2),
    "SkewStudentT": (2, 3),
}


@dataclass(frozen=True)
class Guide:
    """Where a distribution has its mass.

    A continuous one has peaks, each a centre and a spread, in y or in log y. A discrete one has
    none, and all but a negligible part of its mass between ``lower`` and ``upper``.
    """

    lower: Any
    upper: Any
    peaks: tuple[tuple[Any, Any], ...] = ()
    is_log: bool = False
    atoms: tuple[Any, ...] = ()

    def in_y(self) -> "Guide":
        if not self.is_log:
            return self
        peaks = tuple((pt.exp(c), pt.exp(c) * s) for c, s in self.peaks)
        return replace(self, peaks=peaks, is_log=False)


def _peak(name: str, p: list[Variable]) -> tuple[Any, Any, bool] | None:
    if name in LOCATION_SCALE:
        location, scale = LOCATION_SCALE[name]
        return p[location], p[scale], False
    match name:
        case "TruncatedNormal":
            return p[0], p[1], False
        case "ExGaussian":
            return p[0] + pt.minimum(p[1], p[2]), pt.sqrt(p[1] * (p[1] + p[2])), False
        case "AsymmetricLaplace":
            return p[2], 1 / p[0], False
        case "Beta":
            mean = p[0] / (p[0] + p[1])
            return mean, pt.sqrt(mean * (1 - mean) / (p[0] + p[1] + 1)), False
        case "Kumaraswamy":
            median = (1 - 0.5 ** (1 / p[1])) ** (1 / p[0])
            return median, median / (1 + p[0]), False
        case "Triangular" | "Uniform":
            return (p[1] if len(p) == 3 else (p[0] + p[1]) / 2), p[-1] - p[0], False
        case "LogNormal":
            return p[0], p[1], True
        case "Exponential" | "HalfNormal" | "HalfCauchy" | "HalfStudentT":
            return pt.log(p[-1]), 1.0, True
        case "Gamma":
            return pt.log(p[0] * p[1]), 1 / pt.sqrt(p[0]), True
        case "InvGamma":
            return pt.log(p[1] / p[0]), 1 / pt.sqrt(p[0]), True
        case "WeibullBeta" | "Pareto":
            return pt.log(p[1]), 1 / p[0], True
        case "Wald":
            return pt.log(p[0] * p[1] / (p[0] + p[1])), pt.sqrt(p[0] / (p[0] + p[1])), True
        case "Rice":
            return pt.log(p[1] * pt.sqrt(2 + p[0] ** 2)), 1 / pt.sqrt(2 + p[0] ** 2), True
    return None


def _counts(name: str, p: list[Variable]) -> tuple[Any, Any] | None:
    match name:
        case "Poisson":
            mean, variance, tail = p[0], p[0], 0.5
        case "NegBinomial" | "Geometric":
            size = p[0] if len(p) == 2 else 1.0
            mean = size * (1 - p[-1]) / p[-1]
            variance, tail = mean / p[-1], 1 / p[-1]
        case "Binomial":
            mean, variance, tail = p[0] * p[1], p[0] * p[1] * (1 - p[1]), 0.5
        case "BetaBinomial" | "HyperGeometric" | "Bernoulli":
            return 0.0, {"BetaBinomial": p[0], "HyperGeometric": p[-1]}.get(name, 1.0)
        case "DiscreteWeibull":
            return 0.0, pt.ceil((-32 / pt.log(p[0])) ** (1 / p[1]))
        case _:
            return None
    reach = 7 * pt.sqrt(variance)
    return pt.floor(mean - reach - 5), pt.ceil(mean + reach + 25 * tail)


def guide_for(rv: Variable) -> Guide | None:
    """None for a distribution that has no guide."""
    name, p = distributions.family(rv), distributions.arguments(rv)
    ends = None if rv.owner.op.ndim_supp else distributions.bounds(rv)
    if ends is None:
        return None
    if name in ("Truncated", "Censored"):
        inner = guide_for(distributions.base(rv))
        if inner is None:
            return None
        if not inner.peaks:
            width = inner.upper - inner.lower
            lower = pt.maximum(ends[0], pt.minimum(inner.lower, ends[1] - width))
            return replace(inner, lower=lower, upper=pt.minimum(ends[1], lower + width))
        atoms = (p[-2], p[-1]) if name == "Censored" else ()
        return replace(inner, lower=ends[0], upper=ends[1], atoms=inner.atoms + atoms)
    if name in ("Mixture", "Hurdle"):
        return _mixture(rv, ends)
    if (counts := _counts(name, p)) is not None:
        return Guide(pt.maximum(counts[0], ends[0]), pt.minimum(counts[1], ends[1]))
    peak = _peak(name, p)
    return None if peak is None else Guide(*ends, peaks=(peak[:2],), is_log=peak[2])


def _mixture(rv: Variable, ends: tuple[Any, Any]) -> Guide | None:
    parts = distributions.components(rv)
    spikes = [part for part in parts if distributions.family(part) == "DiracDelta"]
    atoms = tuple(distributions.arguments(spike)[0] for spike in spikes)
    guides = [guide for part in parts if part not in spikes and (guide := guide_for(part))]
    if len(guides) + len(spikes) < len(parts):
        return None
    if len(parts) == 1:
        count = distributions.arguments(rv)[0].type.shape[-1]
        if count is None:
            return None
        guides = [_component(guides[0], k, count) for k in range(count)]
    if not guides[0].peaks:
        lower = pt.stack(pt.broadcast_arrays(*(guide.lower for guide in guides))).min(0)
        upper = pt.stack(pt.broadcast_arrays(*(guide.upper for guide in guides))).max(0)
        return Guide(lower, upper, atoms=atoms)
    if not all(guide.is_log for guide in guides):
        guides = [guide.in_y() for guide in guides]
    peaks = tuple(peak for guide in guides for peak in guide.peaks)
    return Guide(*ends, peaks=peaks, is_log=guides[0].is_log, atoms=atoms)


def _component(guide: Guide, k: int, count: int) -> Guide:
    def pick(x: Any) -> Any:
        return (x * pt.ones(count))[..., k]

    peaks = tuple((pick(centre), pick(spread)) for centre, spread in guide.peaks)
    return replace(guide, lower=pick(guide.lower), upper=pick(guide.upper), peaks=peaks)


@register_static
@dataclass(frozen=True)
class Rule:
    """The fixed part of a quadrature rule; a guide's numbers make it concrete."""

    peaks: int
    is_log: bool
    atoms: int

    @property
    def size(self) -> int:
        return self.atoms + (2 * self.peaks * len(_STEPS) or 2 * _EXACT + _SMOOTH)

    def placed(self, guide: Any, logp: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Nodes y, their measure dy and their mass under ``logp``, along a new first axis."""
        y, dy = self._nodes(*jnp.broadcast_arrays(*(jnp.asarray(x, dtype=float) for x in guide)))
        mass = jnp.exp(logp(y)) * dy
        usable = jnp.isfinite(mass) & (mass > 1e-25)
        mass = jnp.where(usable, mass, 0.0)
        # Nodes without mass move to the heaviest node, where every derivative is finite.
        heaviest = jnp.where(mass == mass.max(0), y, -jnp.inf).max(0)
        return jnp.where(usable, y, heaviest), jnp.where(usable, dy, 0.0), mass

    def _nodes(self, lower: Tensor, upper: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        centres, spreads = rest[: self.peaks], rest[self.peaks : 2 * self.peaks]
        atoms = rest[2 * self.peaks :]
        if not self.peaks:
            y, dy = _whole_numbers(lower, upper)
        elif self.is_log:
            ends = jnp.log(jnp.maximum(lower, 0.0)), jnp.log(upper)
            y, dy = _between_peaks(*ends, jnp.stack(centres), jnp.stack(spreads))
            y = jnp.exp(y)
            dy = dy * y
        else:
            y, dy = _between_peaks(lower, upper, jnp.stack(centres), jnp.stack(spreads))
        for atom in atoms:
            dy = jnp.concatenate([jnp.where(y == atom, 0.0, dy), jnp.ones_like(y[:1])])
            y = jnp.concatenate([y, atom[None]])
        return y, jnp.where(jnp.isfinite(y * dy), dy, 0.0)


def flatten_guide(guide: Guide) -> tuple[Rule, list[Any]]:
    centres, spreads = zip(*guide.peaks, strict=True) if guide.peaks else ((), ())
    numbers = [guide.lower, guide.upper, *centres, *spreads, *guide.atoms]
    return Rule(len(guide.peaks), guide.is_log, len(guide.atoms)), numbers


def _column(values: Any, like: Tensor) -> Tensor:
    return jnp.reshape(values, (-1,) + (1,) * jnp.ndim(like))


def _between_peaks(
    lower: Tensor, upper: Tensor, centres: Tensor, spreads: Tensor
) -> tuple[Tensor, Tensor]:
    """From each centre, one half-line each way, up to a bound or towards the next centre."""
    if len(centres) > 1:
        order = jnp.argsort(centres, axis=0)
        centres, spreads = (jnp.take_along_axis(x, order, axis=0) for x in (centres, spreads))
    centres = jnp.clip(centres, lower, upper)
    share = spreads[:-1] / (spreads[:-1] + spreads[1:])
    limits = [lower, *(centres[:-1] + share * (centres[1:] - centres[:-1])), upper]
    nodes, widths = [], []
    for k, (centre, spread) in enumerate(zip(centres, spreads, strict=True)):
        distance, width = (spread * _column(x, centre) for x in (_DISTANCES, _WIDTHS))
        for side, limit in ((-1, limits[k]), (1, limits[k + 1])):
            room = jnp.abs(limit - centre)
            squeeze = 1 / (1 + distance / room)
            from_centre = centre + side * distance * squeeze
            from_limit = limit - side * room * squeeze
            nodes.append(jnp.where(squeeze > 0.5, from_centre, from_limit))
            widths.append(width * squeeze**2)
    return jnp.concatenate(nodes), jnp.concatenate(widths)


def _whole_numbers(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """A sum over a range of any length with a fixed number of nodes.

    Terms near the two ends are summed. A smooth window hands over to an integral in between,
    which equals the sum to high accuracy once the terms vary slowly (Poisson summation).
    """
    length = upper - lower
    is_short = length < 2 * _EXACT
    k = _column(np.arange(_EXACT), lower)

    def window(distance: Tensor) -> Tensor:
        return ndtr((_EXACT / 2 - distance) / 1.8)

    first, last = lower + k, jnp.where(is_short, lower + _EXACT + k, upper - k)
    ends = jnp.concatenate([first, last])
    end_weights = jnp.where(is_short, ends <= upper, jnp.concatenate([window(k)] * 2))
    length = jnp.maximum(length, 2 * _EXACT)
    half = jnp.log(length / 2.0)
    share = 1 / (1 + jnp.exp(-half * _column(np.linspace(-1, 1, _SMOOTH), lower)))
    weights = length * share * (1 - share) * 2 * half / (_SMOOTH - 1)
    weights = weights * (1 - window(length * share) - window(length * (1 - share)))
    return (
        jnp.concatenate([ends, lower + length * share]),
        jnp.concatenate([end_weights, jnp.where(is_short, 0.0, weights)]),
    )
