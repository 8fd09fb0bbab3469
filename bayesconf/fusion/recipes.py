"""The public fusions: check the options, run a recipe, and wrap its answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayesconf._types import Array
from bayesconf.errors import ConvergenceError, InputError, warn
from bayesconf.fusion import combining, common, function
from bayesconf.fusion.heterogeneity import MEAN_METHODS, Heterogeneity
from bayesconf.fusion.panel import Combined, Panel, Part, flatten
from bayesconf.fusion.sources import Sources
from bayesconf.results.checks import choose
from bayesconf.results.curve import Curve, spread_nodes
from bayesconf.results.distribution import Distribution, described
from bayesconf.results.fused import Fused

#: Sources are said to conflict below this p-value.
CONFLICT_LEVEL = 0.01


@dataclass(frozen=True)
class Conflict:
    """A test that the sources share one parameter.

    Attributes
    ----------
    statistic, df, pvalue
        The least sum of squared normal scores, which for normal sources is Cochran's Q, referred
        to the chi-square distribution.
    i_squared
        The share of the statistic beyond its expectation.
    scores
        Each source's normal score at the common estimate; a large one marks a dissenter.
    """

    statistic: float
    df: int
    pvalue: float
    i_squared: float
    scores: pd.Series


def _conflict(panel: Panel, best: common.Optimum) -> Conflict:
    q, df = max(float(best.least[0]), 0.0), max(int(panel.is_informative[0].sum()) - 1, 0)
    scores = pd.Series(panel.scores(best.peak[:1], panel.rows[:1])[0], panel.names, name="score")
    if not df:
        return Conflict(q, df, 1.0, 0.0, scores)
    return Conflict(q, df, float(chdtrc(df, q)), 1 - df / max(q, df), scores)


def conflict(distributions: Any) -> Conflict:
    """Test whether the sources agree; they are given as to `fuse`."""
    panel = Panel.of(flatten(distributions)).shared()
    return _conflict(panel, common.optimum(panel))


def run_fusion(
    panel: Panel,
    method: str = "iiccff",
    weights: Any = None,
    conversion: str = "normal",
    focus: Callable[..., Any] | None = None,
    support: Any = None,
) -> Combined:
    choose("method", method, dict.fromkeys(["iiccff", *combining.RULES, "conditional"]))
    uses_likelihood = choose("conversion", conversion, {"normal": False, "profile": True})
    if weights is not None and method != "normal":
        raise InputError(f"weights apply to method='normal' only; the method is {method!r}.")
    if method != "iiccff" and (uses_likelihood or focus is not None):
        raise InputError(f"conversion and focus apply to method='iiccff' only, not {method!r}.")
    if support is not None and focus is None:
        raise InputError("support is the range of a focus function, and none was given.")
    panel = replace(panel, uses_likelihood=uses_likelihood)
    found = (
        _common(panel.shared(), method, weights)
        if focus is None
        else function.profile(panel, focus, support)
    )
    if method == "iiccff":
        found.facts["conversion"] = conversion
    if uses_likelihood and (lacking := panel.each(lambda law: law.has_likelihood)[0] == 0).any():
        found.warnings.append(
            f"There is no likelihood behind {panel.named(lacking)}, so the normal conversion "
            "stands in. From a model, use confidence(..., method='profile') as the source."
        )
    return found


def _common(panel: Panel, method: str, weights: Any) -> Combined:
    best = common.optimum(panel)
    if best.least.min() > 1e150:
        raise InputError(
            "The sources have disjoint supports: no value is possible under all of them. If one "
            "is a CDF that rounds to 0 or 1, give it as a SciPy distribution."
        )
    if method == "iiccff":
        found = common.iiccff(panel, best)
    elif method == "conditional":
        found = combining.conditional(panel)
    else:
        found = combining.combine(panel, method, weights)
    test = _conflict(panel, best)
    found.facts |= {"Q": test.statistic, "df": test.df, "conflict_pvalue": test.pvalue}
    if test.pvalue < CONFLICT_LEVEL and len(panel.rows) == 1:
        found.warnings.append(
            f"The sources conflict (Q = {test.statistic:.5g} on {test.df} df; "
            f"{test.scores.abs().idxmax()!r} is furthest from the rest), so they may not share one "
            "parameter. Consider bayesconf.fusion.random_effects."
        )
    return found


def run_random_effects(panel: Panel, focus: str = "mean", method: str | None = None) -> Combined:
    choose("focus", focus, dict.fromkeys(["mean", "spread", "new"]))
    if focus == "mean":
        choose("method", method or "mixture", MEAN_METHODS)
        return Heterogeneity(panel).mean(method or "mixture")
    if method is not None:
        raise InputError(f"method applies to focus='mean' only; the focus is {focus!r}.")
    effects = Heterogeneity(panel)
    return effects.spread() if focus == "spread" else effects.mixture(is_new=True)


def fuse(
    distributions: Any,
    method: str = "iiccff",
    *,
    weights: Any = None,
    conversion: str = "normal",
    focus: Callable[..., Any] | str | None = None,
    support: tuple[float, float] | None = None,
    name: str | None = None,
) -> Fused:
    """Combine independent sources into one confidence distribution.

    A warning says when sources that should share a parameter conflict.

    Parameters
    ----------
    distributions
        A list, or a mapping from names, of CDs, posteriors, `Sources` and SciPy distributions.
    method
        ``"iiccff"`` adds the sources' confidence log-likelihoods. ``"normal"`` adds their
        weighted normal scores; ``"laplace"``, ``"fisher"`` and ``"tippett"`` are other combining
        laws. ``"conditional"`` is the optimal exact CD for counts and 2x2 tables.
    weights
        For ``"normal"``: the multipliers of the scores, which are rescaled so that their squares
        sum to one; or ``"equal"``; or ``"precision"`` for 1 / standard error. The default is
        precision when every source is normal, and otherwise equal.
    conversion
        For ``"iiccff"``: ``"normal"`` takes minus half the squared normal score as each
        log-likelihood, and ``"profile"`` the source's own likelihood.
    focus
        For ``"iiccff"``: a smooth NumPy function with one argument per source, such as
        ``lambda a, b: a / b``. Without one, the sources share a parameter, which a string names.
    support
        The range of that function, if it is not recognised.
    name
        The label of the result.
    """
    if not (focus is None or isinstance(focus, str) or callable(focus)):
        raise InputError(f"focus must be a function of the sources' parameters; got {focus!r}.")
    parts = flatten(distributions)
    panel, mapping = Panel.of(parts), focus if callable(focus) else None
    found = run_fusion(panel, method, weights, conversion, mapping, support)
    if mapping is None:
        return _distribution(found, parts, panel, str(focus or _label(parts)), name)
    label = getattr(mapping, "__name__", "<lambda>")
    return _distribution(found, parts, None, "focus" if label == "<lambda>" else label, name)


def random_effects(
    distributions: Any,
    focus: str = "mean",
    *,
    method: str | None = None,
    name: str | None = None,
) -> Fused:
    """Fuse sources whose parameters are themselves drawn from a normal distribution.

    They are normal on the sources' scale: that of the logarithm for ratios, the logit for
    probabilities and Fisher's z for correlations. The spread is reported on that scale.

    Parameters
    ----------
    focus
        ``"mean"``; ``"spread"``, their standard deviation, whose CD has an atom at zero; or
        ``"new"``, the parameter of a further source.
    method
        For the mean: ``"mixture"`` (the default), which averages over the CD of the spread;
        ``"hksj"`` or ``"modified-hksj"`` (Hartung and Knapp); or ``"dl"`` (DerSimonian and Laird).
    name
        The label of the result.
    """
    parts = flatten(distributions)
    panel = Panel.of(parts)
    found, label = run_random_effects(panel, focus, method), _label(parts)
    if focus == "spread":
        return _distribution(found, parts, None, "tau", name)
    return _distribution(found, parts, panel, f"{focus} {label}", name)


def _label(parts: Sequence[tuple[str, Part]]) -> str:
    """The sources' own name for their parameter, if any of them was given one."""
    return next((part.focus for _, part in parts if part.focus != "effect"), "effect")


def _distribution(
    found: Combined,
    parts: Sequence[tuple[str, Part]],
    panel: Panel | None,
    focus: str,
    name: str | None,
) -> Fused:
    """``panel`` is given if the sources are on the result's axis, and can be drawn beside it."""

    def score(t: Array) -> Array:
        return found.score(t, np.zeros(len(t), dtype=int))

    def sources() -> dict[str, Distribution]:
        each = [d for _, part in parts for d in (part if isinstance(part, Sources) else [part])]
        return dict(zip(panel.names, each, strict=True)) if panel else {}

    if not np.isfinite(found.centre[0] + found.spread[0]):
        raise ConvergenceError(
            f"The fusion by {found.method!r} did not converge. Check that the sources are on one "
            "scale, and that none has a flat stretch around its estimate."
        )
    nodes = np.append(spread_nodes(found.scale, found.centre[0], found.spread[0]), found.nodes)
    curve = Curve.scan(score, found.scale, nodes)
    for message in found.warnings:
        warn(message)
    estimate = None if found.peak is None else float(found.scale.from_line(found.peak[0]))
    return Fused(
        curve,
        sources=sources,
        focus=focus,
        name=name or found.method,
        method=found.method,
        estimate=estimate if curve.scores.any() else np.nan,
        mcse=float(np.linalg.norm([getattr(part, "mcse", 0.0) for _, part in parts])),
        diagnostics=described(found.derivation, **found.facts, warnings=found.warnings),
    )
