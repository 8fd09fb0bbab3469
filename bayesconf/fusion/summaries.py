"""Confidence distributions from published summaries.

Given scalars, each function returns a distribution; given arrays, or the names of columns of
``data``, it returns `Sources`. ``name`` labels the sources, and ``focus`` their parameter.
"""

from typing import Any

import numpy as np
from scipy import stats

from bayesconf._types import Array
from bayesconf.fusion.columns import SCALES, Columns, as_scale
from bayesconf.fusion.laws import Correlation, Student, Variance, line_units
from bayesconf.results.checks import choose
from bayesconf.results.distribution import SIDES


def _df(given: Columns) -> Array:
    given.require("df", given["df"] > 0, "must be positive")
    return given["df"]


def _upper_quantile(tail: Array, df: Array) -> Array:
    return np.asarray(stats.t.isf(tail, df))


def _or_normal(df: Any) -> Any:
    return np.inf if df is None else df


def from_estimate(
    estimate: Any,
    se: Any,
    df: Any = None,
    *,
    scale: str = "linear",
    data: Any = None,
    name: Any = None,
    focus: str = "effect",
) -> Any:
    """The CD of an estimate whose error, divided by ``se``, is normal or Student's on ``df``.

    Parameters
    ----------
    scale
        Where that holds: ``"linear"``, ``"log"``, ``"logit"`` or ``"fisher-z"``. The estimate and
        the result are on the natural scale, and ``se`` is on this one: for a hazard ratio of 1.4
        whose logarithm has a standard error of 0.2, ``from_estimate(1.4, 0.2, scale="log")``.
    data
        A DataFrame, whose columns the other arguments may name.
    name, focus
        Labels for the sources and for their parameter.
    """
    line, given = as_scale(scale), Columns(data, name, estimate=estimate, se=se, df=_or_normal(df))
    spread = given.positive("se") * line_units(line)
    return given.sources(Student(line, given.on_line("estimate", line), spread, _df(given)), focus)


def from_interval(
    low: Any,
    high: Any,
    level: Any = 0.95,
    scale: str = "linear",
    *,
    df: Any = None,
    data: Any = None,
    name: Any = None,
    focus: str = "effect",
) -> Any:
    """The CD with this equal-tailed interval that is normal, or Student's, on ``scale``.

    Use ``scale="log"`` for a ratio, ``"logit"`` for a probability and ``"fisher-z"`` for a
    correlation. The other arguments are those of `from_estimate`.
    """
    line = as_scale(scale)
    given = Columns(data, name, low=low, high=high, level=level, df=_or_normal(df))
    given.on_line("level", SCALES["logit"])
    first, last = given.on_line("low", line), given.on_line("high", line)
    given.require("low", first < last, "must be below high (are the limits reversed?)")
    spread = (last - first) / 2 / _upper_quantile((1 - given["level"]) / 2, _df(given))
    return given.sources(Student(line, (first + last) / 2, spread, given["df"]), focus)


def from_pvalue(
    pvalue: Any,
    estimate: Any,
    null: Any = None,
    *,
    alternative: str = "two-sided",
    scale: str = "linear",
    df: Any = None,
    data: Any = None,
    name: Any = None,
    focus: str = "effect",
) -> Any:
    """The CD centred on the estimate that gives this p-value at ``null``.

    ``null`` is by default the zero of the scale: 1 for ``"log"``, 1/2 for ``"logit"``, else 0.
    ``alternative`` is as in SciPy. The other arguments are those of `from_estimate`.
    """
    line, side = as_scale(scale), choose("alternative", alternative, SIDES)
    null = line.from_line(np.zeros(())) if null is None else null
    given = Columns(data, name, pvalue=pvalue, estimate=estimate, null=null, df=_or_normal(df))
    given.on_line("pvalue", SCALES["logit"])
    centre = given.on_line("estimate", line)
    gap = centre - given.on_line("null", line)
    given.require("estimate", gap != 0, "must differ from null, or the p-value gives no spread")
    ratio = _upper_quantile(given["pvalue"] / (1 if side else 2), _df(given))
    gap = side * gap if side else np.abs(gap)
    given.require("pvalue", gap * ratio > 0, "contradicts the side of null that the estimate is on")
    return given.sources(Student(line, centre, gap / ratio, given["df"]), focus)


def from_correlation(
    r: Any, n: Any, *, data: Any = None, name: Any = None, focus: str = "correlation"
) -> Any:
    """Fisher's exact CD for the correlation of ``n`` binormal pairs with sample correlation r."""
    line, given = SCALES["fisher-z"], Columns(data, name, r=r, n=n)
    size = given.whole("n", 3)
    law = Correlation(line, given.on_line("r", line), 2 / np.sqrt(size - 2), size)
    return given.sources(law, focus)


def from_variance(
    variance: Any, df: Any, *, data: Any = None, name: Any = None, focus: str = "variance"
) -> Any:
    """The exact CD for a normal variance, from its unbiased estimate and degrees of freedom."""
    given = Columns(data, name, variance=variance, df=df)
    centre, freedom = np.log(given.positive("variance")), given.positive("df")
    return given.sources(Variance(SCALES["log"], centre, np.sqrt(2 / freedom), freedom), focus)
