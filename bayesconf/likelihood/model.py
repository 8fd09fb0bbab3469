"""What the engine needs to know about a model; the bridge supplies it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Data, Function
from bayesconf.likelihood.separable import Separable
from bayesconf.likelihood.space import Space

if TYPE_CHECKING:
    from bayesconf.likelihood.sampled import Sampled


@dataclass(frozen=True)
class Regression:
    """Observations whose distributions differ only in one parameter, the predictor."""

    rows: int
    #: ``predictor(theta)``.
    predictor: Function
    #: ``each(predictors, a, b)``: every observation's K, with this pair for the predictor's values.
    each: Function
    #: The positions in theta of the parameters that act other than through the predictor.
    common: tuple[int, ...]


@dataclass(frozen=True)
class Expectation:
    """K(a, b): the expectation under parameters a of the log-likelihood at parameters b.

    Only the gradient in a and the mixed second derivative are meaningful.
    """

    #: ``cross(a, b)``, or None if it must be simulated.
    cross: Function | None
    #: ``diagonal(a, b, at)``: the same, valid only for the mixed derivative at a = b = at, and
    #: often much cheaper. Its derivatives in ``at`` play no part in that.
    diagonal: Function | None
    #: Roughly how many numbers one evaluation of each touches.
    cross_cost: int
    diagonal_cost: int
    #: What stands in for a missing function.
    sampled: "Sampled | None" = None
    #: The name of the approximation, if `diagonal` is one.
    approximation: str | None = None
    #: Whether at a = b the gradient in a is zero, and `diagonal` agrees closely.
    is_centred: bool = False
    #: Where `cross` takes a quadrature for each observation.
    regression: Regression | None = None

    @property
    def is_exact(self) -> bool:
        """Whether `diagonal` gives the Fisher information."""
        return self.diagonal is not None and self.approximation is None


def _without_at(cross: Function, a: Any, b: Any, at: Any) -> Any:
    return cross(a, b)


def as_diagonal(cross: Function) -> Function:
    """K itself serves where there is nothing cheaper."""
    return Partial(_without_at, cross)  # type: ignore[no-any-return]


def _without_softness(loglik: Function, theta: Any, data: Any, softness: Any) -> Any:
    return loglik(theta, data)


def unsoftened(loglik: Function) -> Function:
    """`Model.softened`, for a likelihood with no corner and no wall."""
    return Partial(_without_softness, loglik)  # type: ignore[no-any-return]


def is_unsoftened(softened: Function) -> bool:
    return getattr(softened, "func", None) is _without_softness


@dataclass(frozen=True)
class Counts:
    """Binomial, Poisson and multinomial data, laid end to end as cells."""

    #: ``natural(theta)``: each cell's log odds, or its log mean.
    natural: Function
    #: Each cell's number of trials; infinite unless it is binomial.
    trials: Array
    #: A label shared by the cells of one multinomial observation; -1 for the rest.
    groups: Array
    #: ``cells(data)``, with shape (data sets, cells).
    cells: Callable[[Data], Array]


class Model(ABC):
    """A likelihood with a focus. Functions take ``theta``, a tuple on the declared scales.

    A member that a model cannot supply raises `NotApplicableError`, naming the cause.
    """

    space: Space
    #: The observed variables.
    observed_names: tuple[str, ...]
    #: For each, the name and the labels of its axes.
    observed_axes: tuple[tuple[tuple[str, tuple[Any, ...]], ...], ...]
    data: Data
    is_discrete: bool
    #: ``loglik(theta, data)``.
    loglik: Function
    #: ``focus(theta)``.
    focus: Function
    focus_name: str
    #: Where the user, or else PyMC, would start.
    initial: Array
    #: Free variables that the likelihood does not involve.
    spare_names: tuple[str, ...]
    #: The observed variable, if any, whose log density has a corner.
    kink: str | None
    #: The observed variable, if any, whose support depends on the parameters.
    moving_support: str | None
    #: Why the observations are not independent, if they are not.
    dependence: str | None = None
    #: Whether observations feed later ones, so that a series of them could explode.
    is_recursive: bool = False
    #: What a reader should know about how the model was understood.
    notes: tuple[str, ...]

    @property
    def size(self) -> int:
        """The number of observed values."""
        return sum(values.size for values in self.data)

    @property
    def cost(self) -> int:
        """Roughly how many numbers one evaluation of the likelihood touches."""
        return self.size

    @property
    def separable(self) -> tuple[Separable, ...]:
        """Parts that add up to `loglik` and are quicker to differentiate, if there are any."""
        return ()

    @property
    def description(self) -> list[str]:
        """Lines of text that show the model in a report."""
        return []

    @property
    def counts(self) -> Counts | None:
        """The data as independent counts, if they are that."""
        return None

    @property
    @abstractmethod
    def predictors(self) -> Function:
        """``predictors(theta, data)``: every number through which theta reaches the data."""

    @property
    @abstractmethod
    def softened(self) -> Function:
        """``softened(theta, data, softness)``: smooth and walled in, with limit `loglik` at 0."""

    @property
    @abstractmethod
    def expectation(self) -> Expectation: ...

    @property
    @abstractmethod
    def declared_prior(self) -> Function:
        """``declared_prior(theta)``: the log density of the model's own priors."""

    @property
    @abstractmethod
    def has_proper_prior(self) -> bool: ...

    @abstractmethod
    def lifted(self, coordinate: int) -> "Model":
        """The same model without the bounds on one coordinate."""

    @abstractmethod
    def simulate(self, theta: Sequence[Array], count: int, rng: np.random.Generator) -> Data:
        """Draw ``count`` data sets."""

    @abstractmethod
    def is_scale(self, position: int) -> bool:
        """Whether a parameter sets only spreads or shapes, and no mean."""

    @abstractmethod
    def explain_impossible(self, theta: Sequence[Array]) -> str:
        """Say which observations have no likelihood at ``theta``."""
