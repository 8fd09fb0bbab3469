"""A batch of data sets, and the interface of the procedures that are fitted to it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from bayesconf._types import Array, Data, Score
from bayesconf.errors import ConvergenceError, NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.problem import Problem, list_names
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.trace import trace
from bayesconf.results.status import Status, is_answer

T = TypeVar("T")


class Sample:
    """Data sets from one model, with the work that procedures share.

    An analysis is a sample of one, the observed data.

    Attributes
    ----------
    data
        One array per observed variable, with a leading axis of data sets.
    seeds
        One integer per data set, for whatever a procedure draws at random.
    is_study
        Whether these are replicates, for each of which a lower precision will do.
    """

    #: Whether a long analysis shows its progress.
    shows_progress = False

    def __init__(self, problem: Problem, data: Data, seeds: Array, *, is_study: bool) -> None:
        self.problem, self.data, self.seeds, self.is_study = problem, data, seeds, is_study
        self._shared: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def rows(self) -> Array:
        return np.arange(len(self))

    @property
    def observed(self) -> dict[str, Array]:
        """The data by the names of the observed variables."""
        return dict(zip(self.problem.model.observed_names, self.data, strict=True))

    def shared(self, key: Any, compute: Callable[[], T]) -> T:
        """Compute something once for all the procedures that ask for it."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]  # type: ignore[no-any-return]

    def subset(self, rows: Array, problem: Problem | None = None) -> "Sample":
        data = kernels.take(self.data, rows)
        return Sample(problem or self.problem, data, self.seeds[rows], is_study=self.is_study)

    def alone(self, row: int) -> "Sample":
        """One data set as an analysis, which leaves no mark on this sample's problem."""
        rows = np.array([row])
        data = kernels.take(self.data, rows)
        return Sample(copy.copy(self.problem), data, self.seeds[rows], is_study=False)

    @cached_property
    def fits(self) -> Profile:
        """The maximum-likelihood fits, whether or not they converged."""
        return Profile(self.problem, self.data)

    @cached_property
    def profile(self) -> Profile:
        """The profile likelihood. In an analysis, a fit that failed raises here."""
        profile = self.fits
        self.problem.focus  # noqa: B018 - raises if the focus is not identified
        if not self.is_study:
            self._require_maximum(profile)
            trace(profile)
            self._require_maximum(profile)
        return profile

    @property
    def has_profile(self) -> bool:
        return "profile" in self.__dict__

    def _require_maximum(self, profile: Profile) -> None:
        fit, problem = profile.fit, self.problem
        pole = problem.geometry.has_pole and problem.model.moving_support
        if is_answer(fit.status)[0] and not pole:
            return
        running = problem.frame.names(fit.escape[0]) if fit.escape.any() else []
        along = f" along {list_names(running)}" if running else ""
        if pole or fit.status[0] == Status.UNBOUNDED:
            raise NotApplicableError(
                f"The likelihood has no maximum: it grows without limit{along}. Bound the "
                "parameters away from the degenerate values, or simplify the model."
            )
        raise ConvergenceError(
            f"No start led to a maximum of the likelihood; the best search stalled{along}. The "
            "likelihood may have a corner or a jump there. If it is smooth, give initval= "
            "values near the solution."
        )


@dataclass
class Fitted:
    """A procedure fitted to each data set of a sample.

    Attributes
    ----------
    score
        ``score(psi, rows)``: the normal quantile of C(psi[i]) for data set ``rows[i]``, or NaN
        where it cannot be had. At a bound of the focus it is the limit from inside.
    estimate
        A point estimate for each data set; NaN leaves it to the median.
    status
        A `Status` for each data set; by default all are regular.
    centre, spread
        Roughly where each distribution lies and how wide it is, on the line that the focus's
        range is mapped to. They only guide root finding; by default they come from the
        likelihood.
    nodes
        In an analysis, points of that line between which the score has no surprises.
    """

    score: Score
    estimate: Array | None = None
    status: Array | None = None
    centre: Array | None = None
    spread: Array | None = None
    nodes: Array | None = None
    #: What actually ran, if not the procedure's own name.
    method: str | None = None
    mcse: float = 0.0
    diagnostics: dict[str, Any] = field(default_factory=dict)
    #: Reservations about the answer, each of which is also issued as a warning.
    warnings: list[str] = field(default_factory=list)
    #: Why the curve has no distribution function, if that is so whatever its shape.
    no_cdf: str | None = None
    #: ``status_at(psi, rows)``, where the status depends on the value of the focus.
    status_at: Score | None = None
    #: ``quantile(score, rows)``, where that is quicker than root finding.
    quantile: Score | None = None
    #: The same, where it works only for some: NaN leaves a quantile to root finding.
    shortcut: Score | None = None

    def guides(self, sample: Sample) -> tuple[Array, Array]:
        if self.centre is None or self.spread is None:
            return sample.fits.centre, sample.fits.spread
        return self.centre, self.spread


class Procedure(ABC):
    """Anything that turns each data set into a distribution for the focus."""

    #: The key in a comparison or a study.
    name: str
    #: The most replicates worth fitting at once.
    batch: int = 4000
    #: If intervals are costly, a study finds them only for this many of its first replicates.
    width_limit: int | None = None

    @abstractmethod
    def fit(self, sample: Sample) -> Fitted:
        """Fit every data set; raise `NotApplicableError` if the model rules the method out."""

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "Procedure":
        """Settle whatever can be settled once for a whole scenario."""
        return self
