"""Turn the arguments that the model calls share into objects."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from bayesconf import methods as builtin_methods
from bayesconf import priors as builtin_priors
from bayesconf.bridge.discrete import DiscreteGraph, discrete_parameter
from bayesconf.bridge.future import NewObservation, read_future
from bayesconf.bridge.model import GraphModel, context_model
from bayesconf.errors import InputError
from bayesconf.foci.base import Special
from bayesconf.foci.changepoint import ChangePoint
from bayesconf.foci.pair import Pair
from bayesconf.foci.prediction import Prediction
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.problem import Problem, list_names
from bayesconf.likelihood.sample import Sample
from bayesconf.methods import Method
from bayesconf.priors import Prior
from bayesconf.results.checks import as_seed

T = TypeVar("T", Method, Prior)

DEFAULT_PRIORS = ("flat", "jeffreys", "reference")
DEFAULT_METHODS = ("auto",)


def _resolve(given: Any, kind: type[T], known: Mapping[str, T]) -> T:
    if isinstance(given, kind):
        return given
    if isinstance(given, str) and given in known:
        return known[given]
    word = kind.__name__.lower()
    close = difflib.get_close_matches(str(given).lower(), list(known), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    if isinstance(given, type) and issubclass(given, kind):
        hint = f" It is a class; write {given.__name__}()."
    elif isinstance(given, str) and given in builtin_priors.BY_NAME | builtin_methods.BY_NAME:
        hint = f" It is a {'prior' if word == 'method' else 'method'}."
    raise InputError(
        f"{given!r} is not a {word}.{hint} Use {list_names(list(known), most=20)}, or an object "
        f"from bayesconf.{word}s."
    )


def as_method(given: Any) -> Method:
    return _resolve(given, Method, builtin_methods.BY_NAME)  # type: ignore[type-abstract]


def as_prior(given: Any) -> Prior:
    return _resolve(given, Prior, builtin_priors.BY_NAME)  # type: ignore[type-abstract]


def as_procedures(priors: Any, methods: Any) -> tuple[list[Prior], list[Method]]:
    def several(given: Any) -> list[Any]:
        is_many = isinstance(given, Iterable) and not isinstance(given, str)
        return list(given) if is_many else [] if given is None else [given]

    chosen = [as_prior(p) for p in several(priors)], [as_method(m) for m in several(methods)]
    names = [p.name for p in chosen[0]] + [m.name for m in chosen[1]]
    if not names:
        raise InputError("Both priors and methods are empty. Ask for at least one procedure.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two procedures are named {repeated[0]!r}. Give each its own name=.")
    return chosen


def read_model(
    model: Any, focus: Any, random: Any, potentials: Any, censoring: Any = None
) -> Model:
    if focus is None or (isinstance(focus, list | tuple) and any(f is None for f in focus)):
        raise InputError("The focus is None. Name the parameter of interest.")
    model, options = context_model(model), (random, potentials, censoring)
    if isinstance(focus, NewObservation):
        graph = GraphModel(model, None, *options)
        return cast(Model, Prediction(graph, read_future(model, graph, focus)))
    if isinstance(focus, list | tuple) and len(focus) == 2:
        return cast(Model, Pair(*(GraphModel(model, each, *options) for each in focus)))
    if (rv := discrete_parameter(model, focus)) is not None:
        return cast(Model, ChangePoint(DiscreteGraph(model, rv, focus, *options)))
    return GraphModel(model, focus, *options)


def observed_sample(model: Model, random_seed: Any, progressbar: bool = False) -> Sample:
    seeds = np.array([as_seed(random_seed)])
    data = tuple(values[None] for values in model.data)
    problem = model.problem() if isinstance(model, Special) else Problem.from_data(model)
    sample = Sample(problem, data, seeds, is_study=False)
    sample.shows_progress = progressbar
    return sample
