"""The range of the focus that a plot shows, and the points at which it is drawn."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from bayesconf._types import Array
from bayesconf.errors import InputError
from bayesconf.results.checks import choose
from bayesconf.results.distribution import Distribution
from bayesconf.results.steps import StepDistribution

#: Enough points that a distribution answers from its table, which later plots then share.
_POINTS = 640


def tip(found: Distribution) -> float:
    """Where the confidence curve is lowest."""
    is_steps = isinstance(found, StepDistribution)
    return found.median() if found.has_cdf and not is_steps else found.estimate


def _ends(distributions: Sequence[Distribution], *levels: float) -> Array:
    regions = [d.region(level) for d in distributions for level in levels]
    return np.concatenate([np.ravel(region) for region in regions])


def view(
    distributions: Sequence[Distribution], is_log: bool, marks: Sequence[float] = ()
) -> tuple[float, float]:
    """A range that shows every curve up to a high level, without being ruled by a long tail."""

    def placed(x: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(x) if is_log else np.asarray(x, dtype=float)

    core = placed(np.append(_ends(distributions, 0.5, 0.9), [tip(d) for d in distributions]))
    outer = placed(_ends(distributions, 0.995))
    is_open = not np.isfinite(outer).all()
    core, everything = core[np.isfinite(core)], np.append(core, outer)
    if not np.isfinite(everything).any() or np.ptp(everything[np.isfinite(everything)]) == 0:
        everything = np.append(everything, placed(_ends(distributions, 1 - 1e-6)))
    everything = everything[np.isfinite(everything)]
    low, high = (everything.min(), everything.max()) if len(everything) else (0.0, 0.0)
    if len(core) and np.ptp(core) > 0:
        low, high = max(low, core.min() - np.ptp(core)), min(high, core.max() + np.ptp(core))
    marked = placed(np.array(marks, dtype=float))
    shown = np.append(marked[np.isfinite(marked)], [low, high])
    margin = (0.4 if is_open else 0.03) * (np.ptp(shown) or abs(high) or 1.0)
    ends = np.array([shown.min() - margin, shown.max() + margin])
    supports = np.append([d.support() for d in distributions], marks)
    low, high = np.clip(np.exp(ends) if is_log else ends, supports.min(), supports.max())
    return (float(low), float(high)) if low < high else (float(low) - 0.5, float(high) + 0.5)


def suits_log(distributions: Sequence[Distribution]) -> bool:
    """Whether the focus is positive and its intervals span orders of magnitude."""
    if any(d.support()[0] != 0 or d.atoms.get(0.0, 0) > 1e-3 for d in distributions):
        return False
    ends = _ends(distributions, 0.95)
    ends = ends[np.isfinite(ends)]
    return bool(len(ends) and ends.max() > 50 * ends.min() > 0) and all(
        np.isinf(d.support()[1]) for d in distributions
    )


def is_logarithmic(xscale: str, distributions: Sequence[Distribution]) -> bool:
    is_log = choose("xscale", xscale, {"linear": False, "log": True})
    if is_log and any(tip(d) < 0 for d in distributions):
        raise InputError("A log axis needs a positive focus, and an estimate here is negative.")
    return is_log


def grid(found: Distribution, low: float, high: float, is_log: bool, count: int = _POINTS) -> Array:
    """Even points across the view, with more where this distribution lies."""
    x = np.append((np.geomspace if is_log else np.linspace)(low, high, count), tip(found))
    if isinstance(found, StepDistribution):
        points = found.steps.points
        steps = (
            [points]
            if found.steps.is_discrete
            else [x, points, *np.nextafter(points, [[-np.inf], [np.inf]])]
        )
        x = np.concatenate(steps)
    elif found.has_cdf and count == _POINTS:
        x = np.append(x, found.ppf(np.linspace(0.002, 0.998, 120)))
    lower, upper = found.support()
    return np.unique(x[(x >= max(low, lower)) & (x <= min(high, upper))])


def set_focus_axis(ax: Axes, label: str, low: float, high: float, is_log: bool) -> None:
    """A little room is left at each side, so that an atom on a bound clears the frame."""
    if is_log:
        ax.set_xscale("log")
        if high / low > 6:
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter(NullFormatter())
        ax.set(xlabel=label, xlim=(low * (low / high) ** 0.015, high * (high / low) ** 0.015))
    else:
        ax.set(xlabel=label, xlim=(low - 0.015 * (high - low), high + 0.015 * (high - low)))
