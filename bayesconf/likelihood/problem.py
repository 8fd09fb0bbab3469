"""A model made ready for fitting: its working coordinates, its focus and its starting points."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.errors import NotIdentifiedError
from bayesconf.likelihood import kernels, starts
from bayesconf.likelihood.fit import fit
from bayesconf.likelihood.focus import Focus
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.geometry import Geometry, survey
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.tabulated import Tabulated
from bayesconf.results.scale import Scale


def list_names(names: Sequence[str], most: int = 6) -> str:
    """Join names for a message."""
    quoted = [repr(name) for name in names[:most]]
    if len(names) > most:
        return f"{', '.join(quoted)} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


class Problem:
    """Everything that the fits to many data sets from one model have in common.

    Attributes
    ----------
    home
        The first start of every fit: the best mode in an analysis, the truth in a study.
    spares
        Further starts.
    is_rugged
        Whether every fit tries all the spares, rather than only a fit that went badly.
    """

    def __init__(self, model: Model, geometry: Geometry, scale: Scale | None = None) -> None:
        self.model, self.geometry, self.frame = model, geometry, geometry.frame
        self._scale = scale
        #: Whether this is for the replicates of a study, rather than the observed data.
        self.is_simulated = False
        self.home = geometry.modes[0]
        self.is_rugged = len(geometry.modes) > 1
        count = min(starts.start_count(model), 8)
        scattered = starts.scatter(count, self.frame.size, np.random.default_rng(0))
        self.spares = np.concatenate(
            [np.zeros((1, self.frame.size)), geometry.modes[1:], scattered]
        )

    @classmethod
    def from_data(cls, model: Model) -> "Problem":
        """Prepare for the observed data."""
        data = tuple(values[None] for values in model.data)
        return cls(model, survey(model, data, model.initial))

    @classmethod
    def from_truth(cls, model: Model, truth: Sequence[Array], pilot: Data) -> "Problem":
        """Prepare for data like ``pilot``, simulated at ``truth``; the observed play no part."""
        u = model.space.unconstrain(truth)
        inside = np.where(np.isfinite(u), u, 3 * np.sign(u))
        problem = cls(model, survey(model, kernels.take(pilot, slice(1)), inside))
        problem.is_simulated = True
        if problem.geometry.redundancy is None:
            problem.home = problem.frame.coordinates(inside)
            problem.spares = np.concatenate([problem.spares[:1], problem.home + problem.spares[1:]])
        else:
            problem.home = np.zeros(problem.frame.size)
        return problem

    @cached_property
    def focus(self) -> Focus:
        """The focus; asking for it raises if the data cannot identify it."""
        redundancy = self.geometry.redundancy
        if redundancy is None:
            return Focus.of(self.model, self.frame, self._scale)
        here = np.zeros((1, redundancy.frame.size))
        gradient = kernels.gradients(self.model.focus, redundancy.frame, here)[1][0]
        if np.abs(redundancy.directions @ gradient).max() > 1e-6 * np.linalg.norm(gradient):
            raise NotIdentifiedError(
                f"The focus {self.model.focus_name!r} is not identified: {self._confounding}. "
                "Fix or remove one of them, or take an identified combination as the focus."
            )
        focus = Focus.of(self.model, self.frame, self._scale)
        if focus.scale != self.complete.focus.scale:
            raise NotIdentifiedError(
                f"The model has redundant parameters with bounds: {self._confounding}. "
                "Rewrite it with the identified combination as one parameter."
            )
        return focus

    @property
    def _confounding(self) -> str:
        assert self.geometry.redundancy is not None
        names = self.geometry.redundancy.names
        verb = "together " if len(names) > 1 else ""
        return f"{list_names(names)} can change {verb}without changing the likelihood"

    def require_identified(self, consequence: str) -> None:
        """Refuse what needs every parameter to be identified, not only the focus."""
        if self.geometry.redundancy is not None:
            raise NotIdentifiedError(
                f"{consequence}: {self._confounding}. Fix or remove one of them."
            )

    @cached_property
    def complete(self) -> "Problem":
        """The problem over all coordinates, redundant ones included."""
        redundancy = self.geometry.redundancy
        if redundancy is None:
            return self
        space = self.model.space
        basis = np.diag(np.where(space.is_curved, 1.0, np.diag(redundancy.frame.basis)))
        basis[:, self.frame.axes] = self.frame.basis
        frame = Frame(space, self.frame.origin, basis, np.arange(space.size))
        modes = np.zeros((1, space.size))
        return Problem(
            self.model, replace(self.geometry, frame=frame, modes=modes, redundancy=None)
        )

    @cached_property
    def continued(self) -> "Problem | None":
        """The problem with the focus freed from its bounds, where it may be so continued."""
        involved, space = np.flatnonzero(self.focus.involved), self.model.space
        if len(involved) != 1 or self.geometry.redundancy or self.model.moving_support:
            return None
        coordinate = int(involved[0])
        scale = space.scale_of(coordinate)
        if scale is None or scale.is_linear or self.model.is_scale(int(space.owners[coordinate])):
            return None
        model = self.model.lifted(coordinate)
        origin, basis = self.frame.origin.copy(), self.frame.basis.copy()
        basis[coordinate] *= np.exp(scale.log_slope(origin[coordinate]))
        origin[coordinate] = scale.from_line(origin[coordinate])
        frame = Frame(model.space, origin, basis, self.frame.axes)
        return Problem(
            model, Geometry(frame, np.zeros((1, frame.size)), None, False, self.geometry.units)
        )

    @cached_property
    def tabulated(self) -> Tabulated | None:
        """A quicker `kernels.canonical` for simulated data, where the model has one."""
        normal = self.focus.gradient(self.home[None])[1][0]
        return Tabulated.of(self.model.expectation, self.frame, self.home, normal)

    def maximize(
        self, data: Data, owners: Array, start: Array, target: Array | None = None
    ) -> Optimum:
        """Fit data set ``owners[i]`` from ``start[i]``, with t held at ``target[i]`` if given."""
        constraint = None if target is None else self.focus
        return fit(self.model, self.frame, data, owners, start, constraint, target)

    def maximize_widely(
        self, data: Data, owners: Array, candidates: Array, target: Array | None = None
    ) -> Optimum:
        """The best fit for each row over the starts ``candidates[i]``, or ``candidates``."""
        count, size = candidates.shape[-2:]
        start = np.broadcast_to(candidates, (len(owners), count, size)).reshape(-1, size)
        held = None if target is None else np.repeat(target, count)
        return self.maximize(data, np.repeat(owners, count), start, held).best_of(count)
