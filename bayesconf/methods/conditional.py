"""The optimal confidence distribution of an exponential family's canonical parameter."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Method
from bayesconf.methods.canonical import Lattice, find_lattice, is_canonical
from bayesconf.methods.convolution import conditional_law
from bayesconf.methods.rstar import RStar
from bayesconf.results.counts import tilted_score
from bayesconf.results.status import Status

#: The most terms that an exact distribution may take to build, for one data set.
_MOST_TERMS = 1e8


@dataclass(frozen=True)
class Conditional(Method):
    """The law of the focus's sufficient statistic, given those of the nuisance parameters.

    With B that statistic and A the others, C(psi) = P(B > b | A) + P(B = b | A) / 2. It is exact,
    by convolution, for binomial, Poisson and multinomial data whose nuisance parameters belong
    to separate strata. For any other canonical parameter it is Skovgaard's double-saddlepoint
    approximation, which there equals r*.

    ``conservative`` counts the observed value in full in both tails, as the intervals of Clopper
    and Pearson and of Fisher do.
    """

    conservative: bool = False
    name: str = "conditional"
    _lattice: Lattice | None = field(default=None, repr=False, compare=False)

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> Method:
        return replace(self, _lattice=exact_structure(pilot))

    def fit(self, sample: Sample) -> Fitted:
        problem = sample.problem
        if lattice := self._lattice or exact_structure(sample):
            return self._exactly(sample, lattice)
        if self.conservative or not is_canonical(problem):
            needs = "exact counts" if self.conservative else "a full exponential family"
            raise NotApplicableError(
                f"The focus {problem.model.focus_name!r} is not a canonical parameter of {needs}, "
                "so conditioning does not remove the others. Use method='auto'."
            )
        fitted = RStar().fit(sample)
        fitted.method = "conditional (saddlepoint)"
        return fitted

    def _exactly(self, sample: Sample, lattice: Lattice) -> Fitted:
        problem, fits = sample.problem, sample.fits
        tilt = _Tilt(problem, lattice)
        guide = tilt(np.where(fits.fit.status == Status.OK, fits.centre, tilt.origin))
        log_weights, observed = conditional_law(lattice, _merged(sample, lattice), guide)

        def score(psi: Array, rows: Array) -> Array:
            change = tilt(problem.focus.scale.to_line(psi)) - guide[rows]
            return tilted_score(log_weights, observed, change, rows, conservative=self.conservative)

        each, possible = np.arange(len(observed)), np.isfinite(log_weights).cumsum(axis=1)
        extreme = (possible[each, observed] == 1) | (possible[each, observed] == possible[:, -1])
        details = {
            "derivation": "The exact law of the focus's statistic, given the nuisance statistics.",
            "strata": len(lattice.blocks),
        }
        regular = fits.fit.status == Status.OK
        return Fitted(
            score,
            status=np.where(extreme, Status.BOUNDARY, Status.OK),
            centre=np.where(regular, fits.centre, tilt.origin),
            spread=np.where(regular, fits.spread, 1 / tilt.slope),
            method="conditional (conservative)" if self.conservative else "conditional",
            diagnostics=details,
        )


def exact_structure(sample: Sample) -> Lattice | None:
    """The lattice, if the exact law can be built for data like these in reasonable time."""

    def find() -> Lattice | None:
        lattice = find_lattice(sample.problem)
        if lattice is None:
            return None
        y, terms, width = _merged(sample, lattice).max(axis=0), 0.0, 1.0
        for cells, move in lattice.blocks:
            total, trials, span = (
                y[cells].sum(),
                lattice.trials[cells],
                np.ptp(lattice.weights[cells]),
            )
            if move is not None:
                own = (60 * np.sqrt(total) + 400) * abs(move @ lattice.weights[cells])
                own = min(own, (trials.min() + 1) * abs(move @ lattice.weights[cells]))
            elif np.isinf(trials).all() or np.isfinite(trials).all():
                own = total * span
                steps = len(cells) if np.isinf(trials).all() else np.minimum(trials, total).sum()
                terms += steps * total * own
            else:
                return None
            terms, width = terms + own * width, np.hypot(width, own)
        return lattice if terms <= _MOST_TERMS * 20 ** (len(lattice.blocks) > 50) else None

    return sample.shared("lattice", find)


class _Tilt:
    """The canonical parameter as a function of t, measured from the frame's origin."""

    def __init__(self, problem: Problem, lattice: Lattice) -> None:
        self._problem, self._lattice = problem, lattice
        zero = np.zeros((1, problem.frame.size))
        origin, normal = problem.focus.gradient(zero)
        self.origin, self._zero = float(origin[0]), self._at(zero)[0]
        steps = np.array([-3.0, -1.0, 1.0, 3.0]) * min(float(np.linalg.norm(normal)), 1.0)
        slopes = self._exactly(self.origin + steps) / steps
        self.slope = float(slopes[1:3].mean())
        self._is_linear = bool(np.ptp(slopes) < 1e-9 * abs(self.slope))

    def _at(self, z: Array) -> Array:
        counts, (cells, coefficients) = self._problem.model.counts, self._lattice.contrast
        assert counts is not None
        natural = kernels.values(counts.natural, self._problem.frame, z, cost=len(counts.trials))
        with np.errstate(invalid="ignore"):
            return np.asarray(natural[:, cells] @ coefficients)

    def _exactly(self, t: Array) -> Array:
        start = np.zeros((len(t), self._problem.frame.size))
        return np.asarray(self._at(self._problem.focus.retract(start, t)) - self._zero)

    def __call__(self, t: Array) -> Array:
        if self._is_linear:
            return self.slope * (t - self.origin)
        ends = self._problem.focus.scale.reach(self.origin, 1 / self.slope)
        values, inverse = np.unique(
            np.where(np.isinf(t), np.clip(t, *ends), t), return_inverse=True
        )
        return np.asarray(self._exactly(values)[inverse])


def _merged(sample: Sample, lattice: Lattice) -> Array:
    counts = sample.problem.model.counts
    assert counts is not None
    total = np.zeros((len(lattice.trials) + 1, len(sample)), dtype=int)
    np.add.at(total, lattice.merged, counts.cells(sample.data).T)
    return total[:-1].T
