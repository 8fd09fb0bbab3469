"""A posterior or a confidence distribution for one focus parameter."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import erf, log_ndtr, ndtr, ndtri

from bayesconf._types import Array
from bayesconf.errors import UndefinedError
from bayesconf.results.checks import (
    as_floats,
    as_probabilities,
    as_seed,
    check_count,
    check_function,
    check_level,
    choose,
)
from bayesconf.results.curve import NEGLIGIBLE, Curve
from bayesconf.results.draws import labelled, to_tree
from bayesconf.results.files import Saveable
from bayesconf.results.transform import image, transformed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Past this many points at once, a table is quicker than solving for each.
_MANY = 600
_SAMPLE = ("chain", "draw")
#: The alternatives of a test, as in SciPy, and the side on which each lies.
SIDES = {"two-sided": 0, "less": -1, "greater": 1}


class Distribution(Saveable):
    """A distribution for the focus, with SciPy's method names.

    Attributes
    ----------
    focus
        The name of the focus.
    name
        The procedure that was asked for.
    method
        What actually ran.
    mcse
        The largest Monte Carlo standard error of `cdf`; 0 if nothing was simulated.
    diagnostics
        How the answer was reached, and any reservations about it (``"warnings"``).
    provenance
        For an analysis of a model: the ``seed`` that repeats it, its ``settings`` and ``versions``.
    """

    def __init__(
        self,
        curve: Curve,
        *,
        focus: str,
        name: str,
        method: str,
        estimate: float | None = None,
        mcse: float = 0.0,
        diagnostics: dict[str, Any] | None = None,
        no_cdf: str | None = None,
    ) -> None:
        self._curve, self._estimate = curve, estimate
        self.focus, self.name, self.method, self.mcse = focus, name, method, mcse
        self.diagnostics = diagnostics or {}
        self.provenance: dict[str, Any] = {}
        if no_cdf is None and curve.turns_back_by > NEGLIGIBLE:
            no_cdf = (
                "it turns back, as it does for a ratio whose denominator may be zero or for a "
                "likelihood with several modes"
            )
        self._no_cdf = no_cdf

    @property
    def has_cdf(self) -> bool:
        """False for a confidence curve that no distribution function corresponds to."""
        return self._no_cdf is None

    @property
    def estimate(self) -> float:
        """The optimiser where the procedure has one, otherwise the median."""
        if self._estimate is not None:
            return self._estimate
        if self.has_cdf:
            return self.median()
        return float(self._curve.scale.from_line(self._curve.inverse(np.zeros(1)))[0])

    def support(self) -> tuple[float, float]:
        """The range of the focus."""
        return self._curve.scale.lower, self._curve.scale.upper

    def _require_cdf(self, what: str) -> None:
        if self._no_cdf is not None:
            raise UndefinedError(
                f"{what} is undefined: the confidence curve of {self.focus!r} has no distribution "
                f"function, because {self._no_cdf}. Use curve() and region()."
            )

    def _for(self, count: int) -> Curve:
        return self._curve.table if count > _MANY else self._curve

    def _score(self, x: ArrayLike, *, strict: bool = False, monotone: bool = True) -> Array:
        """The score of P(focus <= x), or of P(focus < x) if ``strict``."""
        x = as_floats(x, "x")
        curve, (lower, upper) = self._for(x.size), self.support()
        t = curve.scale.to_line(x.ravel())
        z = (curve.monotone(t) if monotone else curve(t)).reshape(x.shape)
        if strict:
            return np.where(x <= lower, -np.inf, np.where(x > upper, np.inf, z))
        return np.where(x < lower, -np.inf, np.where(x >= upper, np.inf, z))

    def score(self, x: ArrayLike) -> Any:
        """The standard normal quantile of `cdf`, which does not underflow in the tails."""
        self._require_cdf("score")
        return self._score(x)[()]

    def cdf(self, x: ArrayLike) -> Any:
        """The confidence, or posterior probability, that the focus is at most x."""
        self._require_cdf("cdf")
        return ndtr(self._score(x))[()]

    def logcdf(self, x: ArrayLike) -> Any:
        self._require_cdf("logcdf")
        return log_ndtr(self._score(x))[()]

    def sf(self, x: ArrayLike) -> Any:
        """One minus `cdf`."""
        self._require_cdf("sf")
        return ndtr(-self._score(x))[()]

    def logsf(self, x: ArrayLike) -> Any:
        self._require_cdf("logsf")
        return log_ndtr(-self._score(x))[()]

    def pdf(self, x: ArrayLike) -> Any:
        """The density of the continuous part; see `atoms` for the rest."""
        self._require_cdf("pdf")
        x = as_floats(x, "x")
        curve = self._for(x.size)
        t = curve.scale.to_line(x.ravel())
        inside, density = np.isfinite(t), np.where(np.isnan(t), np.nan, 0.0)
        t = t[inside]
        height = -0.5 * curve.monotone(t) ** 2 - curve.scale.log_slope(t)
        density[inside] = np.exp(height) * curve.slope(t) / np.sqrt(2 * np.pi)
        return density.reshape(x.shape)[()]

    def ppf(self, q: ArrayLike) -> Any:
        """The quantile function."""
        self._require_cdf("ppf")
        q = as_probabilities(q)
        curve = self._for(8 * q.size)
        x = curve.scale.from_line(curve.inverse(ndtri(q.ravel())))
        return np.reshape(x, q.shape)[()]

    def median(self) -> float:
        self._require_cdf("median")
        return float(self.ppf(0.5))

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Any:
        """Independent draws of the focus."""
        self._require_cdf("rvs")
        return self.ppf(np.random.default_rng(as_seed(random_state)).random(size))

    def curve(self, x: ArrayLike) -> Any:
        """The confidence curve: the level at which x enters the region, ``|1 - 2 cdf(x)|``."""
        x = as_floats(x, "x")
        curve, (lower, upper) = self._for(x.size), self.support()
        z = curve(curve.scale.to_line(x.ravel())).reshape(x.shape)
        return np.where((x < lower) | (x > upper), 1.0, erf(np.abs(z) / np.sqrt(2)))[()]

    def region(self, level: float = 0.95) -> list[tuple[float, float]]:
        """The set where `curve` is at most ``level``, as a list of ``(low, high)`` pieces."""
        return self._regions([check_level(level)])[0]

    def _regions(self, levels: list[float]) -> list[list[tuple[float, float]]]:
        back = self._curve.scale.from_line
        found = self._curve.within(*-ndtri((1 - np.array(levels)) / 2))
        return [[(float(back(low)), float(back(high))) for low, high in each] for each in found]

    def interval(self, level: ArrayLike = 0.95) -> tuple[Any, Any]:
        """The equal-tailed interval, whose ends may be infinite."""
        levels = [check_level(each) for each in np.ravel(np.asarray(level, dtype=object))]
        regions = self._regions(levels)
        for each, pieces in zip(levels, regions, strict=True):
            if len(pieces) > 1:
                raise UndefinedError(
                    f"The confidence set for {self.focus!r} at level {each} is not an interval: "
                    f"it is {format_region(pieces)}. Use region({each})."
                )
        if not np.ndim(level):
            return regions[0][0]
        ends = np.reshape(regions, (*np.shape(level), 2))
        return ends[..., 0], ends[..., 1]

    def pvalue(
        self, x: ArrayLike, alternative: Literal["two-sided", "less", "greater"] = "two-sided"
    ) -> Any:
        """The p-value for the hypothesis that the focus is x.

        As in SciPy, ``alternative="greater"`` tests against a focus greater than x, so that its
        p-value is ``cdf(x)``. For a posterior these are the corresponding tail probabilities.
        """
        monotone = bool(choose("alternative", alternative, SIDES))
        if monotone:
            self._require_cdf("A one-sided p-value")
        greater = ndtr(self._score(x, monotone=monotone))
        less = ndtr(-self._score(x, strict=True, monotone=monotone))
        both = np.minimum(1, 2 * np.minimum(greater, less))
        return {"greater": greater, "less": less, "two-sided": both}[alternative][()]

    @cached_property
    def atoms(self) -> dict[float, float]:
        """Point masses, as ``{location: mass}``. Mass that never arrives sits at infinity."""
        if not self.has_cdf:
            return {}
        masses = ndtr(self._curve.monotone(np.array([-np.inf, np.inf])) * [1, -1])
        return {
            end: float(mass)
            for end, mass in zip(self.support(), masses, strict=True)
            if mass > 1e-9
        }

    def transform(self, function: Callable[[Any], Any], name: str | None = None) -> "Distribution":
        """The distribution of ``function(focus)``, for a strictly monotone function."""
        label = getattr(check_function(function, "function"), "__name__", "")
        result = self._transformed(
            function,
            focus=name or f"{label if label.isidentifier() else 'f'}({self.focus})",
            name=self.name,
            method=self.method,
            estimate=None if self._estimate is None else image(function, self._estimate),
            mcse=self.mcse,
            diagnostics=dict(self.diagnostics),
            no_cdf=self._no_cdf,
        )
        result.provenance = dict(self.provenance)
        return result

    def _transformed(self, function: Callable[[Any], Any], **fields: Any) -> "Distribution":
        return Distribution(transformed(self._curve, function), **fields)

    def to_datatree(self, draws: int = 1000, chains: int = 4, random_seed: Any = None) -> Any:
        """Draws for ArviZ, in the ``posterior`` group; an `InferenceData` under ArviZ 0.x."""
        shape = check_count(chains, "chains"), check_count(draws, "draws")
        values = {self.focus: self.rvs(shape, random_seed)}
        return to_tree(labelled(values, {}, _SAMPLE), None)

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the confidence curve; see `bayesconf.report.plots.plot_curves` for the options."""
        from bayesconf.report.plots import plot_curves

        return plot_curves({self.name: self}, ax=ax, **options)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.focus!r} by {self.method}: estimate "
            f"{self.estimate:.6g}, 95% {format_region(self.region(0.95))}>"
        )


#: ``joint(chains, draws, rng)``: draws of every variable, and the observed data.
JointDraws = Callable[[int, int, np.random.Generator], tuple[xr.Dataset, xr.Dataset]]


class Posterior(Distribution):
    """The marginal posterior of the focus, with access to the joint posterior behind it."""

    def __init__(
        self, curve: Curve, *, mode: Callable[[], dict[str, Any]], joint: JointDraws, **fields: Any
    ) -> None:
        super().__init__(curve, **fields)
        self._mode, self._joint = mode, joint

    def mode(self) -> dict[str, Any]:
        """The joint mode on the declared scales, as ``{name: value}``."""
        return self._mode()

    def _transformed(self, function: Callable[[Any], Any], **fields: Any) -> Distribution:
        joint = self._joint_with(function, fields["focus"])
        return Posterior(transformed(self._curve, function), mode=self._mode, joint=joint, **fields)

    def _joint_with(self, function: Callable[[Any], Any], name: str) -> JointDraws:
        """The joint draws with ``function(focus)``; that alone if the focus is not among them."""

        def joint(chains: int, draws: int, rng: np.random.Generator) -> Any:
            found, observed = self._joint(chains, draws, rng)
            if self.focus not in found:
                found = labelled({self.focus: self.rvs((chains, draws), rng)}, {}, _SAMPLE)
            values = np.vectorize(partial(image, function))(found[self.focus].values)
            return found.assign({name: (_SAMPLE, values)}), observed

        return joint

    def to_datatree(self, draws: int = 1000, chains: int = 4, random_seed: Any = None) -> Any:
        """Joint draws of the parameters and the focus, with the observed data.

        ArviZ and `pm.sample_posterior_predictive` accept the result. Under ArviZ 0.x, which
        cannot read a `DataTree`, it is the equivalent `InferenceData`.
        """
        rng = np.random.default_rng(as_seed(random_seed))
        return to_tree(
            *self._joint(check_count(chains, "chains"), check_count(draws, "draws"), rng)
        )


def described(derivation: str, **facts: Any) -> dict[str, Any]:
    """The diagnostics that every distribution carries."""
    return {"derivation": derivation, "notes": [], "warnings": []} | facts


def format_region(pieces: list[tuple[float, float]], digits: int = 5) -> str:
    def piece(low: float, high: float) -> str:
        left, right = "(" if np.isinf(low) else "[", ")" if np.isinf(high) else "]"
        return f"{left}{low:.{digits}g}, {high:.{digits}g}{right}"

    return " and ".join(piece(*ends) for ends in pieces)
