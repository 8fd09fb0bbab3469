"""Derived priors and the Fisher information, as users see them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from bayesconf._types import Array, Tensor
from bayesconf.errors import InputError, UndefinedError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.focus import Focus, axis_frame
from bayesconf.likelihood.linalg import diagonals, dot
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.priors.base import Density
from bayesconf.priors.chart import Chart
from bayesconf.results.distribution import Distribution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Point = Mapping[str, Any]


def locate(problem: Problem, point: Point | None) -> Array:
    """The z of a user's point, by default the maximum-likelihood estimate."""
    if point is None:
        return problem.home if np.abs(problem.home).max() < 1 else np.zeros(problem.frame.size)
    space = problem.model.space
    u = space.unconstrain(space.read(point, "point", problem.model.spare_names))
    if np.isinf(u).any():
        raise InputError(
            f"{space.labels[int(np.isinf(u).argmax())]!r} is on a bound of its support. "
            "Give a value just inside."
        )
    return problem.frame.coordinates(u)


def _elements(theta: tuple[Tensor, ...]) -> Tensor:
    return jnp.concatenate([jnp.ravel(x) for x in theta])


def fisher_information(problem: Problem, point: Point | None) -> pd.DataFrame:
    """On the declared scales, for the elements that can vary freely."""
    problem = problem.complete
    frame, space, z = problem.frame, problem.model.space, locate(problem, point)[None]
    expectation = problem.model.expectation
    jacobian = kernels.jacobians(Partial(_elements), frame, z, cost=space.size)[1][0]
    free = np.concatenate([parameter.is_free.ravel() for parameter in space.parameters])
    inverse = np.linalg.inv(jacobian[free])
    matrix = inverse.T @ kernels.information(expectation, frame, z)[0] @ inverse
    table = pd.DataFrame((matrix + matrix.T) / 2, index=space.labels, columns=space.labels)
    table.attrs["method"] = "formula" if expectation.is_exact else "simulation"
    return table


class FocusPrior:
    """A prior's height along the focus, relative to its height at the estimate."""

    def __init__(
        self, name: str, focus: str, log_height: Callable[[Array], Array], span: tuple[float, float]
    ) -> None:
        self.name, self.focus, self._log_height, self._span = name, focus, log_height, span

    def logpdf(self, x: ArrayLike) -> Any:
        """The log density at values of the focus, up to a constant."""
        x = np.asarray(x, dtype=float)
        return self._log_height(x.ravel()).reshape(x.shape)[()]

    def plot(
        self, ax: "Axes | None" = None, *, xlim: tuple[float, float] | None = None, **line: Any
    ) -> "Axes":
        """Draw it, by default over the range that the data allow; ``line`` goes to `Axes.plot`."""
        from bayesconf.report.prior_plot import plot_prior

        x = np.linspace(*(xlim or self._span), 202)[1:-1]
        return plot_prior(x, self.logpdf(x), self.name, self.focus, ax, **line)

    def __repr__(self) -> str:
        return f"<{self.name} prior along {self.focus!r}>"


def implied(distribution: Distribution, profile: Profile) -> FocusPrior:
    """The confidence density divided by the profile likelihood."""
    name, scale = distribution.focus, profile.problem.focus.scale
    masses = {at: mass for at, mass in distribution.atoms.items() if mass > 5e-4}
    if masses or not distribution.has_cdf:
        cause = "has no distribution function"
        for at, mass in masses.items():
            cause = f"has mass {mass:.3f} at {at:.6g}, which no density times a likelihood can give"
        raise UndefinedError(f"No prior density on {name!r} gives this distribution: it {cause}.")

    def raw(x: Array) -> Array:
        root = profile.root(scale.to_line(x), np.zeros(len(x), dtype=int))
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(distribution.pdf(x)) + root**2 / 2)

    level = raw(np.array([distribution.median()]))[0]
    span = distribution.interval(0.99)
    return FocusPrior(f"implied by {distribution.name}", name, lambda x: raw(x) - level, span)


def _mover(focus: Focus, u: Array, span: Array) -> Focus:
    """The focus along the first parameter that spans the range by itself, or else along all."""
    axial = replace(axis_frame(focus.frame), origin=u)
    for k in np.flatnonzero(focus.involved[axial.axes])[:8]:
        line = replace(axial, basis=axial.basis[:, [k]], axes=axial.axes[[k]])
        alone = replace(focus, frame=line, plane=None)
        if np.isfinite(alone.retract(np.zeros((2, 1)), span)).all():
            return alone
    return replace(focus, frame=axial, plane=None)


class DerivedPrior:
    """A prior for one model.

    Attributes
    ----------
    diagnostics
        How it was derived.
    """

    def __init__(self, name: str, density: Density) -> None:
        self.name, self._density, self.diagnostics = name, density, dict(density.details)

    def logpdf(self, point: Point) -> float:
        """The log density at ``{name: value}``, on the declared scales and up to a constant."""
        return float(self._density.declared_scale(locate(self._density.problem, point)[None])[0])

    def _focus(self) -> Focus:
        if not self._density.problem.model.focus_name:
            raise InputError("This needs a focus. Ask for the prior with focus=.")
        return self._density.problem.focus

    def along(self, through: Point | None = None) -> FocusPrior:
        """A slice, in which one parameter of the focus moves if that will do, and otherwise all.

        It passes ``through`` a point, by default the estimate. It is not a marginal density, which
        an improper prior seldom has.
        """
        problem, scale = self._density.problem, self._focus().scale
        frame, z = problem.frame, locate(problem, through)
        t, normal = problem.focus.gradient(z[None])
        reach = 4 * np.linalg.norm(normal)
        span = t + np.array([-1, 1]) * (reach if scale.is_linear else min(reach, 1.5))
        mover = _mover(problem.focus, frame.unconstrained(z), span)
        level, ends = self._density.declared_scale(z[None])[0], scale.from_line(span)

        def log_height(x: Array) -> Array:
            moved = np.zeros((len(x), mover.frame.size))
            for share in np.linspace(0, 1, 33)[1:]:
                moved = mover.retract(moved, t + share * (scale.to_line(x) - t))
            points = frame.coordinates(mover.frame.unconstrained(moved))
            return np.asarray(self._density.declared_scale(points) - level)

        return FocusPrior(self.name, problem.model.focus_name, log_height, tuple(ends))

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the slice that `along` gives; the options are those of `FocusPrior.plot`."""
        return self.along().plot(ax, **options)

    def matching_residual(self, point: Point | None = None) -> float:
        """div(pi I^-1 grad psi / s) / pi, at a point or else at the estimate.

        It is zero everywhere for a first-order probability-matching prior. Otherwise a one-sided
        bound at normal score z misses its level by about phi(z) times the residual. A valid
        reference prior need not match.
        """
        problem, focus = self._density.problem, self._focus()
        problem.require_identified("The Fisher information is singular")
        frame, z = problem.frame, locate(problem, point)
        expectation = Chart(problem).expectation
        own = np.sqrt(diagonals(kernels.information(expectation, frame, z[None]))[0])
        step = np.minimum(1e-4 / own, 1e-4 * frame.longest_step)
        points = z + np.concatenate([np.diag(step), -np.diag(step)])
        slope = focus.gradient(points)[1]
        natural = np.linalg.solve(kernels.information(expectation, frame, points), slope[..., None])
        height = np.exp(self._density(points) - self._density(z[None]))
        field = natural[..., 0] * (height / np.sqrt(dot(natural[..., 0], slope)))[:, None]
        return float((diagonals(np.subtract(*np.split(field, 2))) / (2 * step)).sum())

    def __repr__(self) -> str:
        return f"<{self.name} prior: {self.diagnostics.get('derivation', 'user-defined')}>"
