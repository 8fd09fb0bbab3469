"""II-CC-FF for any smooth function of the sources' parameters, by profiling."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from bayesconf._types import Array
from bayesconf.errors import InputError
from bayesconf.fusion.columns import as_support
from bayesconf.fusion.panel import Combined, Panel
from bayesconf.results.curve import spread_nodes
from bayesconf.results.roots import solve_outwards
from bayesconf.results.scale import Scale

MAX_SOURCES = 200
_STEP = 1e-6
_CLOUD = 1024
#: Past this many standard errors, differences fail near a pole, and the score is held constant.
_REACH = 1e4
#: The focus has to be defined wherever the deviance is below this.
_PLAUSIBLE = 12.0


class _Surface:
    """The focus and the sources' scores for one data set, in standard units of each source."""

    def __init__(self, panel: Panel, row: int, focus: Callable[..., Any]) -> None:
        self.panel, self.row, self._focus = panel, row, focus
        self.centre, self.spread = (guide[row] for guide in panel.guides)
        self.low, self.high = np.empty((2, len(self.centre)))
        for group in panel.groups:
            centre, spread = self.centre[group.columns], self.spread[group.columns]
            ends = (np.array(group.law.scale.reach(centre, spread)) - centre) / spread
            self.low[group.columns], self.high[group.columns] = ends

    def scores(self, x: Array) -> Array:
        z = self.panel.scores(self.centre + self.spread * x, np.full(len(x), self.row))
        return np.asarray(np.clip(z, -1e8, 1e8))

    def focus(self, x: Array) -> Array:
        psi = self.centre + self.spread * x
        for group in self.panel.groups:
            psi[:, group.columns] = group.law.scale.from_line(psi[:, group.columns])
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self._focus(*psi.T), dtype=float)
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(f"{_CONTRACT} Calling it raised: {error}") from error
        if values.shape != (len(x),):
            raise InputError(f"{_CONTRACT} For {len(x)} points it returned shape {values.shape}.")
        return values

    def peak(self) -> Array:
        """Where each source's score is zero; infinite if that is at an end of its range."""

        def own(x: Array, columns: Array) -> Array:
            everywhere = np.zeros((len(x), len(self.centre)))
            everywhere[np.arange(len(x)), columns] = x
            return np.asarray(self.scores(everywhere)[np.arange(len(x)), columns])

        zero = np.zeros(len(self.centre))
        return solve_outwards(
            own, np.arange(len(zero)), zero, zero, zero + 1, (self.low, self.high)
        )

    def scatter(self, smallest: float, largest: float) -> Array:
        """Fixed points in every direction and along the diagonal, at these powers of ten."""
        rng, size = np.random.default_rng(0), len(self.centre)
        x = rng.normal(size=(_CLOUD, size)) * 10 ** rng.uniform(smallest, largest, (_CLOUD, 1))
        x[:32] = x[:32, :1]
        return np.asarray(np.clip(x, self.low, self.high))


_CONTRACT = (
    "focus must take one array per source and work elementwise, as `lambda a, b: a / b` and "
    "`lambda *psi: np.mean(psi, axis=0)` do."
)


class _Profile:
    """The least sum of squared scores at which the focus takes each value."""

    def __init__(self, surface: _Surface, scale: Scale) -> None:
        self.surface, self.scale, self.size = surface, scale, len(surface.centre)
        self.best = np.clip(surface.peak(), surface.low, surface.high)
        self.least = float(self._squares(self.best[None])[0])
        self.peak = float(self._line(self.best[None])[0])
        # At a bound the gradients vanish, so that a search has to start further in.
        self.is_bounded = bool((np.abs(self.best) > 6).any())
        self.home = np.where(np.abs(self.best) > 6, 0.0, self.best)
        self.centre = float(self._line(self.home[None])[0])
        with np.errstate(invalid="ignore"):
            moves = self._line(self.home + 0.1 * np.eye(self.size)) - self.centre
        self.spread = 10 * float(np.linalg.norm(moves))
        if not np.isfinite(self.centre + self.spread):
            raise InputError(
                "focus is undefined, infinite or at the end of its range at the sources' estimates."
            )
        if self.spread == 0:
            raise InputError("focus does not vary with the sources' parameters.")
        cloud = surface.scatter(-0.5, 1.0)
        values = self._line(cloud)
        heights = self._squares(cloud)
        if (heights[np.isnan(values)] < self.least + _PLAUSIBLE).any():
            raise InputError(
                "focus is undefined at values that the sources find plausible. Make each source "
                "on the scale that keeps it in range, such as scale='log' for a positive one."
            )
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        self.cloud, self.values = cloud[order], values[order]
        self.heights = heights[order]
        # The focus cannot pass a value at which distant points pile up.
        wide = self._line(surface.scatter(0, 8))
        ends = np.nanquantile(wide, [[0, 1], [0.005, 0.995]], method="nearest")
        is_piled = np.isclose(ends[0], ends[1], rtol=0, atol=1e-3 * self.spread)
        self.range = np.where(is_piled, ends[0], [-np.inf, np.inf])
        low, high = scale.reach(self.centre, self.spread)
        far = _REACH * self.spread
        self.reach = max(low, self.centre - far), min(high, self.centre + far)
        self.solved = {self.centre: self.home}

    def _line(self, x: Array) -> Array:
        return np.asarray(self.scale.to_line(self.surface.focus(x)))

    def _squares(self, x: Array) -> Array:
        return np.asarray((self.surface.scores(x) ** 2).sum(axis=1))

    def _descend(self, target: float, start: Array) -> tuple[float, bool, Array]:
        """The height reached, infinite if off the constraint; whether it is final; and where."""

        def tamed(t: Array) -> Array:
            return np.asarray(np.arcsinh(np.clip((t - self.centre) / self.spread, -1e30, 1e30)))

        goal = tamed(np.array(target))
        # The optimiser's tolerance is absolute, so that far targets need rescaling.
        unit = max(float(self._squares(start[None])[0]), 1.0)

        def objective(x: Array) -> tuple[float, Array]:
            step = _STEP * 10 * (1 + np.abs(x))
            z = self.surface.scores(np.stack([x, x + step, x - step]))
            return float(z[0] @ z[0]) / unit / 2, z[0] * (z[1] - z[2]) / (2 * step * unit)

        def normal(x: Array) -> Array:
            step = _STEP * np.diag(1 + np.abs(x)) / np.sqrt(np.cosh(goal))
            up, down = tamed(self._line(np.vstack([x + step, x - step]))).reshape(2, -1)
            return np.asarray((up - down) / (2 * step.diagonal()))

        # One tolerance serves the objective and the constraint, which needs fewer digits.
        constraint = {
            "type": "eq",
            "fun": lambda x: (tamed(self._line(x[None])) - goal) / 100,
            "jac": lambda x: normal(x) / 100,
        }
        found = minimize(
            objective,
            start,
            jac=True,
            method="SLSQP",
            constraints=constraint,
            options={"ftol": 1e-11, "maxiter": 100 + 2 * self.size},
        )
        is_met = abs(tamed(self._line(found.x[None]))[0] - goal) < 1e-7
        height = 2 * unit * found.fun if is_met and np.isfinite(found.fun) else np.inf
        slope, across = objective(found.x)[1], normal(found.x)
        is_stationary = (slope @ across) ** 2 > (1 - 1e-8) * (slope @ slope) * (across @ across)
        return height, bool(found.success or is_stationary), found.x

    def root(self, target: float, *, remember: bool = False) -> float:
        """The signed root deviance, searched from the nearest solution and from the cloud."""
        if np.isnan(target):
            return np.nan
        target = float(np.clip(target, *self.reach))
        side = 1.0 if target >= self.peak else -1.0
        nearest = min(self.solved, key=lambda t: abs(t - target))
        if not self.range[0] - 1e-3 * self.spread < target < self.range[1] + 1e-3 * self.spread:
            return side * np.inf
        height, is_final, x = first = self._descend(target, self.solved[nearest])
        place = int(np.searchsorted(self.values, target))
        around = np.arange(max(place - 4, 0), min(place + 4, len(self.values)))
        rival = around[self.heights[around].argmin()]
        starts = [self.home] if self.is_bounded or np.isinf(height) or not is_final else []
        starts += [self.cloud[rival]] if self.heights[rival] < height else []
        tries = [first, *(self._descend(target, start) for start in starts)]
        height, is_final, x = min(tries, key=lambda each: each[0] + (not each[1]) * 1e-6)
        if np.isinf(height) or not is_final:
            return np.nan
        if remember:
            self.solved[target] = x
        return side * float(np.sqrt(max(height - self.least, 0)))


def _support(surface: _Surface) -> Scale:
    """The narrowest of the usual ranges that holds the focus wherever the sources may go."""
    values = surface.focus(surface.scatter(0, 8))
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    lower = 0.0 if low >= 0 else -1.0 if low >= -1 and high <= 1 else -np.inf
    return Scale(lower, 1.0 if high <= 1 and lower > -np.inf else np.inf)


def profile(panel: Panel, focus: Callable[..., Any], support: Any) -> Combined:
    if len(panel.names) > MAX_SOURCES:
        raise InputError(
            f"A focus can depend on {MAX_SOURCES} sources at most; got {len(panel.names)}. Fuse "
            "those that share a parameter first."
        )
    scale = _support(_Surface(panel, 0, focus)) if support is None else as_support(support)
    fits = [_Profile(_Surface(panel, row, focus), scale) for row in panel.rows]

    @cache
    def trace() -> None:
        """Walk outwards once, so that every later search starts near its answer."""
        fit = fits[0]
        nodes = np.unique(np.clip(spread_nodes(scale, fit.centre, fit.spread), *fit.reach))
        for end, outwards in enumerate(
            (nodes[nodes < fit.centre][::-1], nodes[nodes >= fit.centre])
        ):
            last = np.nan
            for t in outwards:
                known[t] = fit.root(t, remember=True)
                # Once the score has its limit at a bound, nearer values only lose digits.
                if not scale.is_linear and abs(t - fit.centre) > 10 and abs(known[t] - last) < 2e-3:
                    reach[0, end] = t
                    break
                last = known[t]

    known: dict[float, float] = {}
    reach = np.array([fit.reach for fit in fits])

    def score(t: Array, rows: Array) -> Array:
        if len(fits) == 1:
            trace()
        pairs = zip(np.clip(t, *reach[rows].T), rows, strict=True)
        return np.array([known[at] if at in known else fits[row].root(at) for at, row in pairs])

    centre, spread, peak = np.array([(f.centre, f.spread, f.peak) for f in fits]).T
    if not scale.is_linear:
        peak = np.where(np.abs(peak - centre) > 20, np.copysign(np.inf, peak - centre), peak)
    derivation = (
        f"II-CC-FF: the sum of the confidence log-likelihoods of {len(panel.names)} sources is "
        "profiled along the focus, and the deviance is referred to the chi-square distribution."
    )
    return Combined(score, scale, centre, spread, "iiccff", derivation, peak)
