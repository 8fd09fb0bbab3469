"""Empirical likelihood (Owen 2001; Qin & Lawless 1994)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import least_squares, minimize

from bayesconf._types import Array
from bayesconf.errors import ConvergenceError, InputError, NotApplicableError
from bayesconf.results.checks import check_function, finite_sample, numbers
from bayesconf.results.curve import Curve, spread_nodes
from bayesconf.results.distribution import Distribution, described
from bayesconf.results.scale import Scale

#: The search outwards ends at this deviance, which stands for a tail of 1e-23.
_FAR = 100.0


def deviance(g: Array) -> tuple[float, Array]:
    """Minus twice the log empirical likelihood ratio that the rows of g have mean zero.

    Also returns its derivative with respect to g. Below 1/n the logarithm is continued by Owen's
    quadratic, which changes nothing at the optimum. If no weights give mean zero, the value is
    large rather than infinite, so that a search can find its way back.
    """
    n, multiplier = len(g), np.zeros(g.shape[1])
    g = g / (unit := np.maximum(np.abs(g).max(axis=0), 1e-300))

    def terms(multiplier: Array) -> tuple[float, Array, Array]:
        w = 1 + g @ multiplier
        held = np.maximum(w, 1 / n)
        short = w / held - 1
        return (np.log(held) + short - short**2 / 2).sum(), 1 - short, held

    value, residual, held = terms(multiplier)
    for _ in range(100):
        step = np.linalg.lstsq(g / held[:, None], residual)[0]
        gain = (residual / held) @ g @ step
        while (trial := terms(multiplier + step))[0] < value - 1e-12 * (1 + value):
            step /= 2
        multiplier, (value, residual, held) = multiplier + step, trial
        if gain < 1e-12:
            break
    return 2 * value, 2 * np.outer(residual / held, multiplier / unit)


def empirical_likelihood(
    sample: Any,
    equations: Callable[[dict[str, Any], Any], Any] | None = None,
    *,
    start: Mapping[str, Any] | None = None,
    focus: str | None = None,
) -> Distribution:
    """The empirical-likelihood CD for a mean, or for a parameter of estimating equations.

    C is Phi of the signed root of the deviance. Its tails err by order n^(-1/2), and it tends to
    undercover in small or skewed samples.

    Parameters
    ----------
    sample
        Independent observations. With ``equations`` it is passed on as it is, and may be anything.
    equations
        ``equations(theta, sample)`` returns one row per observation and one column per equation,
        each with expectation zero at the true ``theta``, a dict like ``start``. They must be
        smooth in theta, and at least as many as the parameters.
    start
        ``{name: value}``, with scalars or vectors, from which to search for the estimate.
    focus
        A name in ``start``, or an element such as ``"beta[1]"``. The rest are profiled out.
    """
    if equations is None:
        if start is not None:
            raise InputError("start is for estimating equations, and none were given.")
        return _mean(finite_sample(sample, "sample", 2), focus or "mean")
    if not isinstance(start, Mapping) or not start:
        raise InputError("Estimating equations need start={name: value} for every parameter.")
    return _Equations(check_function(equations, "equations"), sample, start, focus).distribution()


def _result(curve: Curve, focus: str, estimate: float, **facts: Any) -> Distribution:
    words = "The empirical likelihood's deviance is referred to the chi-square distribution."
    name, diagnostics = "empirical likelihood", described(words, **facts)
    return Distribution(
        curve, focus=focus, name=name, method=name, estimate=estimate, diagnostics=diagnostics
    )


def _mean(values: Array, focus: str) -> Distribution:
    if values.size != len(values):
        raise InputError(f"sample has shape {values.shape}. Give one column, or equations.")
    values = values.reshape(-1, 1)
    if values.min() == values.max():
        raise NotApplicableError("Every observation is the same, so no other mean is possible.")
    scale, mean = Scale(float(values.min()), float(values.max())), float(values.mean())

    def score(t: Array) -> Array:
        x = scale.from_line(t)
        return np.asarray(np.sign(x - mean) * np.sqrt([max(deviance(values - m)[0], 0) for m in x]))

    centre = float(scale.to_line(mean))
    spread = values.std() / np.sqrt(len(values)) / np.exp(scale.log_slope(np.array(centre)))
    # Means next to the sample's extremes take many steps, and are left until they are asked for.
    nodes = spread_nodes(scale, centre, spread)
    curve = Curve.scan(score, scale, nodes[np.abs(nodes - centre) < 24 * spread])
    return _result(curve, focus, mean, n=len(values))


class _Equations:
    """The profile of the empirical likelihood along one coordinate of the parameters."""

    def __init__(
        self,
        equations: Callable[..., Any],
        sample: Any,
        start: Mapping[str, Any],
        focus: str | None,
    ) -> None:
        self._equations, self._sample = equations, sample
        self._start = {name: numbers(value, f"start[{name!r}]") for name, value in start.items()}
        labels = [
            f"{name}[{i}]" if value.ndim else name
            for name, value in self._start.items()
            for i in range(value.size)
        ]
        self.focus = labels[0] if focus is None and len(labels) == 1 else str(focus)
        if self.focus not in labels:
            raise InputError(f"focus must be one of {', '.join(map(repr, labels))}; got {focus!r}.")
        self.index = labels.index(self.focus)
        theta = np.concatenate([value.ravel() for value in self._start.values()])
        g = self.rows(theta)
        if not np.isfinite(g).all():
            raise InputError("equations has missing or infinite values at start. Check the sample.")
        if not len(theta) <= g.shape[1] < len(g):
            raise InputError(
                f"equations returned shape {g.shape}. It needs a row for each observation, and a "
                f"column for each of at least {len(theta)} equations, fewer than the observations."
            )
        self.n, self.surplus = len(g), g.shape[1] - len(theta)
        self.estimate, self.covariance = self._moment_fit(theta)
        self.se = np.sqrt(self.covariance.diagonal())
        self.least, self.estimate = self._minimise(
            self.estimate, np.linalg.cholesky(self.covariance)
        )
        if not self.least < _FAR:
            raise NotApplicableError(
                "No parameter value comes near satisfying these equations. Check them, or give a "
                "start closer to their solution."
            )
        # Directions that leave the focus alone, in units of their conditional standard errors.
        others = np.arange(len(theta)) != self.index
        precision = np.linalg.inv(self.covariance / np.outer(self.se, self.se))[others][:, others]
        self.nuisance = np.diag(self.se)[:, others] @ np.linalg.inv(np.linalg.cholesky(precision)).T
        self.path = [self.estimate]

    def rows(self, theta: Array) -> Array:
        pieces = np.split(theta, np.cumsum([value.size for value in self._start.values()])[:-1])
        pairs = zip(self._start.items(), pieces, strict=True)
        named = {name: piece.reshape(value.shape)[()] for (name, value), piece in pairs}
        with np.errstate(all="ignore"):
            g = np.atleast_1d(np.asarray(self._equations(named, self._sample), dtype=float))
        return g.reshape(len(g), -1)

    def _moment_fit(self, theta: Array) -> tuple[Array, Array]:
        """The two-step moment estimate, and its covariance."""
        whiten = np.diag(1 / np.maximum(np.sqrt((self.rows(theta) ** 2).mean(axis=0)), 1e-300))
        try:
            for _ in range(3):
                found = least_squares(
                    lambda x, whiten: whiten @ self.rows(x).mean(axis=0),
                    theta,
                    jac="3-point",
                    x_scale="jac",
                    args=(whiten,),
                    gtol=1e-14,
                )
                theta, g = found.x, self.rows(found.x)
                whiten = np.linalg.inv(np.linalg.cholesky(g.T @ g / self.n))
            lengths = np.linalg.norm(found.jac, axis=0)
            if lengths.all() and np.linalg.cond(found.jac / lengths) < 1e7:
                inverse = np.linalg.pinv(found.jac / lengths) / lengths[:, None]
                return theta, inverse @ inverse.T / self.n
        except np.linalg.LinAlgError:
            pass
        raise NotApplicableError(
            "The equations do not determine every parameter: some are redundant, or are flat or "
            "not smooth near the solution. For a quantile, use quantile_curve."
        )

    def _minimise(self, theta: Array, basis: Array) -> tuple[float, Array]:
        def objective(x: Array) -> tuple[float, Array]:
            here = theta + basis @ x
            if not np.isfinite(g := self.rows(here)).all():
                return 1e10, np.zeros(len(x))
            value, slope = deviance(g)
            changes = (self.rows(here + step) - self.rows(here - step) for step in 1e-5 * basis.T)
            return value / 2, np.array([(slope * change).sum() / 4e-5 for change in changes])

        if not basis.shape[1]:
            return 2 * objective(np.zeros(0))[0], theta
        origin = np.zeros(basis.shape[1])
        found = minimize(objective, origin, jac=True, method="BFGS", options={"gtol": 1e-6})
        is_settled = np.abs(found.jac).max() < 1e-3 or found.fun > _FAR / 2
        return (2 * found.fun if is_settled else np.nan), theta + basis @ found.x

    def _profile(self, psi: float) -> tuple[float, Array]:
        """The deviance, searched from a line through the two nearest solutions."""
        near = sorted(self.path, key=lambda theta: abs(theta[self.index] - psi))[:2]
        direction = near[0] - near[1] if len(near) > 1 else self.covariance[self.index]
        start = near[0] + direction / direction[self.index] * (psi - near[0][self.index])
        height, theta = self._minimise(start, self.nuisance)
        if height < self.least - 1e-6:
            raise ConvergenceError(
                f"The equations fit better with {self.focus!r} at {psi:.6g} than at the solution "
                "nearest to start. Start there."
            )
        return height - self.least, theta

    def distribution(self) -> Distribution:
        centre, se = float(self.estimate[self.index]), self.se[self.index]
        nodes = [centre]
        for side in (-1, 1):
            for psi in centre + side * se * np.sinh(np.arange(0.25, 15, 0.25)):
                height, theta = self._profile(psi)
                nodes.append(psi)
                if not height < _FAR:
                    break
                self.path.append(theta)

        def score(t: Array) -> Array:
            heights = np.maximum([self._profile(psi)[0] for psi in t], 0)
            return np.asarray(np.sign(t - centre) * np.sqrt(heights))

        facts = {"n": self.n, "se": float(se)}
        if self.surplus:
            facts |= {"overidentification": self.least, "df": self.surplus}
        return _result(Curve.scan(score, Scale(), np.array(nodes)), self.focus, centre, **facts)
