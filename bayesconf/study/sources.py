"""Where the data sets of a scenario come from, and the true focus behind each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.bridge.focus import resolve_focus
from bayesconf.bridge.forward import Forward
from bayesconf.bridge.graphs import sources
from bayesconf.bridge.lags import shared_stores
from bayesconf.bridge.model import GraphModel
from bayesconf.bridge.supports import starting_values
from bayesconf.errors import BayesconfError, InputError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.problem import list_names
from bayesconf.study.snapshot import Models

_ATTEMPTS = 1000


def focus_at(model: Model, theta: Sequence[Array]) -> Array:
    """The focus at each of a batch of points, which may lie on bounds."""
    psi = kernels.apply(model.focus, tuple(theta))
    if np.isnan(psi).any():
        raise InputError(f"The focus {model.focus_name!r} is undefined at this truth.")
    return psi


def is_drawn(truth: Any) -> bool:
    """Whether a truth is ``"prior"``, or has a SciPy distribution among its entries."""
    if isinstance(truth, Mapping):
        return any(hasattr(value, "rvs") for value in truth.values())
    return isinstance(truth, str)


class Source(ABC):
    """A law for data sets.

    Attributes
    ----------
    psi
        The true focus; NaN if each replicate has its own.
    theta
        Parameters of the fitted model that give data like these, where they are known.
    """

    psi: float = np.nan
    theta: tuple[Array, ...] | None = None
    note: str = ""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> tuple[Data, Array]:
        """Data sets, and the true focus of each."""

    def log_probability(self, data: Data) -> Array:
        raise InputError(
            "exact=True needs the probability of each data set, so the truth must be fixed and "
            "any generator a PyMC model with a true value for every variable. Use exact=False."
        )


def _loglik(model: Model, theta: Sequence[Array], data: Data) -> Array:
    each = tuple(np.broadcast_to(x, (len(data[0]), *x.shape)) for x in theta)
    return kernels.apply(model.loglik, each, data, cost=model.size)


class FixedTruth(Source):
    """The fitted model, at one value of its parameters."""

    theta: tuple[Array, ...]

    def __init__(self, model: Model, truth: Any, what: str) -> None:
        self._model, self.theta = model, model.space.read(truth, what, model.spare_names)
        self.psi = float(focus_at(model, [x[None] for x in self.theta])[0])
        if unused := [name for name in truth if name in model.spare_names]:
            self.note = (
                f"The truth for {list_names(unused)} is not used: it is a random effect, drawn "
                "afresh for each replicate, or does not enter the likelihood."
            )

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Data, Array]:
        return self._model.simulate(self.theta, count, rng), np.full(count, self.psi)

    def log_probability(self, data: Data) -> Array:
        return _loglik(self._model, self.theta, data)


class FutureTruth(Source):
    """The fitted model at one value of its parameters, with a new observation as the focus."""

    note = "Each replicate has its own new observation."
    theta: tuple[Array, ...]

    def __init__(self, model: Any, truth: Any, what: str) -> None:
        self._model, self.theta = model, model.space.read(truth, what, model.spare_names)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Data, Array]:
        data = self._model.simulate(self.theta, count, rng)
        return data, self._model.outcomes(self.theta, data, rng)


class DrawnTruth(Source):
    """The fitted model, with parameters drawn afresh for each replicate."""

    note = "Each replicate has its own truth, so coverage is an average over the truths."

    def __init__(self, models: Models, truth: Any, what: str) -> None:
        self._model, self._truth, self._what = models.fitted, truth, what
        space = self._model.space
        if isinstance(truth, str):
            self._prior = Forward(models.declared, [models.declared[n] for n in space.names], {})
        rng = np.random.default_rng(0)
        typical = np.median([space.unconstrain(self._theta(rng)) for _ in range(25)], axis=0)
        self.theta = space.constrain(typical)

    def _theta(self, rng: np.random.Generator) -> tuple[Array, ...]:
        space = self._model.space
        if not isinstance(self._truth, str):
            shapes = {parameter.name: parameter.shape for parameter in space.parameters}
            point = {n: _sample(x, shapes.get(n, ()), rng) for n, x in self._truth.items()}
            return space.read(point, self._what, self._model.spare_names)
        # A transform, such as an ordering, restricts the prior; forward draws ignore it.
        for _ in range(_ATTEMPTS):
            theta = tuple(np.asarray(x, dtype=float) for x in self._prior(rng))
            if not np.isnan(space.unconstrain(theta)).any():
                return theta
        raise InputError(
            f"None of {_ATTEMPTS} draws from the prior obeyed the transforms of "
            f"{list_names(space.names)}. Give the truth as numbers or SciPy distributions."
        )

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Data, Array]:
        thetas = [self._theta(rng) for _ in range(count)]
        singles = [self._model.simulate(theta, 1, rng) for theta in thetas]
        data = tuple(np.concatenate(x) for x in zip(*singles, strict=True))
        return data, focus_at(self._model, [np.stack(x) for x in zip(*thetas, strict=True)])


def _sample(entry: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    """Draw an entry of a truth; a scalar law serves every element of a vector."""
    if not hasattr(entry, "rvs"):
        return entry
    value = np.asarray(entry.rvs(random_state=rng))
    if value.size == np.prod(shape):
        return value.reshape(shape)
    return entry.rvs(size=shape, random_state=rng)


def _conform(model: Model, values: Any) -> Data:
    """One generated data set, checked against the observed variables of the fitted model."""
    names = model.observed_names
    if not isinstance(values, Mapping) and len(names) == 1:
        values = {names[0]: values}
    if not isinstance(values, Mapping) or not set(names) <= set(values):
        raise InputError(f"The generator must give data for {list_names(names)}, by name.")
    found = []
    for name, template in zip(names, model.data, strict=True):
        x = np.asarray(values[name], dtype=float)
        if x.shape != template.shape:
            raise InputError(
                f"The generator's {name!r} has shape {x.shape}, but the model's has shape "
                f"{template.shape}. Make the two agree."
            )
        if not np.isfinite(x).all() or (template.dtype.kind == "i" and (x != x.round()).any()):
            kind = "whole" if template.dtype.kind == "i" else "finite"
            raise InputError(f"The generator's {name!r} must be {kind} numbers, as the model's is.")
        found.append(x.astype(template.dtype))
    return tuple(found)


def _stack(singles: Sequence[Data]) -> Data:
    return tuple(np.stack(x) for x in zip(*singles, strict=True))


class GeneratingFunction(Source):
    """A user's ``generator(rng)``, which returns one data set."""

    note = "The data come from a separate generator."

    def __init__(self, model: Model, function: Callable[..., Any], psi: float) -> None:
        self._model, self._function, self.psi = model, function, psi

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Data, Array]:
        singles = [_conform(self._model, self._function(rng=rng)) for _ in range(count)]
        return _stack(singles), np.full(count, self.psi)


class GeneratingModel(Source):
    """Another PyMC model. Its variables are held at the truth where that names them."""

    def __init__(self, models: Models, truth: Any, psi: float | None, what: str) -> None:
        self._models, generator = models, models.generator
        values = starting_values(generator)
        self._truth = {} if truth == "prior" else dict(truth)
        fixed = _fix(generator, self._truth, values, what)
        observed = {rv.name: rv for rv in generator.basic_RVs}
        names = models.fitted.observed_names
        self._recursion = _unless_plain(generator)
        known = observed if self._recursion is None else self._recursion.observed_names
        if absent := [name for name in names if name not in known]:
            raise InputError(
                f"The generator has no variable {absent[0]!r}. Give its observed variables the "
                "names that they have in the fitted model."
            )
        # Where data cannot be drawn forwards, the parameters are, and then the data from them.
        outputs = [observed[x] for x in (self._recursion.space.names if self._recursion else names)]
        if psi is None:
            outputs.append(_focus_in(models, values))
            loose = [rv for rv in sources(outputs[-1:], generator.free_RVs) if rv not in fixed]
            if loose and truth != "prior":
                raise InputError(
                    f"{what} has no entry for {loose[0].name!r}, on which the generator's focus "
                    "depends. Give it a value, or pass truth='prior' to draw it."
                )
        self._forward = Forward(generator, outputs, fixed)
        first = self._forward(np.random.default_rng(0))
        if psi is not None or not loose:
            self.psi = float(first[-1]) if psi is None else psi
        self._latent = [name for name in self._forward.drawn if name not in names]
        self.note = "The data come from a separate generating model."
        if self._latent:
            self.note += f" Each replicate draws {list_names(self._latent)} afresh."

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Data, Array]:
        model = self._models.fitted
        draws = [self._forward(rng) for _ in range(count)]
        singles = [_conform(model, self._data(x, rng)) for x in draws]
        psi = [float(x[-1]) if np.isnan(self.psi) else self.psi for x in draws]
        return _stack(singles), np.array(psi)

    def _data(self, drawn: list[Array], rng: np.random.Generator) -> dict[str, Array]:
        if (read := self._recursion) is None:
            return dict(zip(self._models.fitted.observed_names, drawn, strict=False))
        data = read.simulate(drawn[: len(read.space.names)], 1, rng)
        return {name: x[0] for name, x in zip(read.observed_names, data, strict=True)}

    @cached_property
    def _read(self) -> Model:
        return GraphModel(self._models.generator, None, random=())

    def log_probability(self, data: Data) -> Array:
        if self._latent or not self._truth:
            return super().log_probability(data)
        given = dict(zip(self._models.fitted.observed_names, data, strict=True))
        if set(given) != set(self._read.observed_names):
            return super().log_probability(data)
        theta = self._read.space.read(self._truth, "truth", self._read.spare_names)
        return _loglik(self._read, theta, tuple(given[n] for n in self._read.observed_names))


def _unless_plain(generator: Any) -> GraphModel | None:
    try:
        read = GraphModel(generator, None, random=())
    except BayesconfError:
        if shared_stores(generator, generator.observed_RVs):
            raise
        return None
    return None if read.is_plain else read


def _fix(
    generator: Any, truth: Mapping[str, Any], values: Mapping[Any, Array], what: str
) -> dict[Any, Array]:
    free, fixed = {rv.name: rv for rv in generator.free_RVs}, {}
    for name, given in truth.items():
        if name not in free:
            raise InputError(
                f"{what} has an entry {name!r}, which is not a parameter of the generator. With "
                f"generator=, the truth is about its variables: {list_names(list(free)) or 'none'}."
            )
        template, value = values[free[name]], np.asarray(given)
        if value.dtype.kind not in "iuf" or value.shape != template.shape:
            raise InputError(
                f"{what}[{name!r}] must be numbers with shape {template.shape}; got {given!r}."
            )
        fixed[free[name]] = value.astype(template.dtype)
    return fixed


def _focus_in(models: Models, values: dict[Any, Array]) -> Any:
    name = models.fitted.focus_name
    try:
        return resolve_focus(models.generator, name, values)[0]
    except InputError as error:
        raise InputError(
            f"The generator does not say what the true {name!r} is. Give it a variable or "
            f"Deterministic of that name, or pass true_focus=. ({error})"
        ) from None
