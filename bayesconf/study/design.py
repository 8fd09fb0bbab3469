"""Expand truths, factors and model factories into a list of scenarios."""

import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesconf.bridge.model import context_model
from bayesconf.errors import InputError
from bayesconf.foci.base import Special
from bayesconf.foci.prediction import Prediction
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.problem import list_names
from bayesconf.results.study import RESERVED
from bayesconf.study import sources
from bayesconf.study.snapshot import Reader, Snapshot

MAX_SCENARIOS = 10_000


@dataclass(frozen=True)
class Setting:
    """One scenario as the user described it, in a form that can be sent to a worker."""

    snapshot: Snapshot
    #: ``{name: value}``, or ``"prior"``.
    truth: Any
    #: What to call the truth in a message.
    what: str
    true_focus: float | None
    #: ``function(rng=)``, if that makes the data.
    function: Callable[..., Any] | None
    #: The scenario's coordinates.
    labels: dict[str, Any]

    def source(self) -> sources.Source:
        models = self.snapshot.open()
        is_fixed = not (models.generator or self.function or sources.is_drawn(self.truth))
        if isinstance(models.fitted, Special) and not (is_fixed or models.fitted.takes_any_source):
            raise InputError(
                f"A study of {models.fitted.kind} needs fixed true values of the model's own "
                "parameters. Leave out generator=, and give truth={name: value}."
            )
        if isinstance(models.fitted, Prediction):
            return sources.FutureTruth(models.fitted, self.truth, self.what)
        if models.generator is not None:
            return sources.GeneratingModel(models, self.truth, self.true_focus, self.what)
        if self.function is not None:
            psi = self.true_focus
            if psi is None:
                psi = sources.FixedTruth(models.fitted, self.truth, self.what).psi
            return sources.GeneratingFunction(models.fitted, self.function, psi)
        if sources.is_drawn(self.truth):
            return sources.DrawnTruth(models, self.truth, self.what)
        return sources.FixedTruth(models.fitted, self.truth, self.what)


def _is_model(thing: Any) -> bool:
    return hasattr(thing, "free_RVs")


def _is_function(thing: Any) -> bool:
    return callable(thing) and not _is_model(thing)


def _taken(function: Any, row: Mapping[str, Any]) -> dict[str, Any]:
    """The factors that a function names among its arguments."""
    if not _is_function(function):
        return {}
    arguments = inspect.signature(function).parameters
    takes_all = any(a.kind is a.VAR_KEYWORD for a in arguments.values())
    return {name: value for name, value in row.items() if takes_all or name in arguments}


def _bind(function: Any, row: Mapping[str, Any], keyword: str, **later: Any) -> Callable[..., Any]:
    taken = _taken(function, row)
    try:
        inspect.signature(function).bind(**taken, **later)
    except TypeError as error:
        raise InputError(
            f"The function given as {keyword}= cannot be called ({error}). Give each of its "
            "arguments values in design=, such as design={'n': [10, 20]}."
        ) from None
    return partial(function, **taken)


def _resolve(given: Any, row: Mapping[str, Any], keyword: str) -> Any:
    return _bind(given, row, keyword)() if _is_function(given) else given


def _check_size(count: int) -> None:
    if count > MAX_SCENARIOS:
        raise InputError(
            f"The design has {count:,} scenarios, above the limit of {MAX_SCENARIOS:,}. Use a "
            "coarser grid, or split the study."
        )


def _rows(design: Any) -> list[dict[str, Any]]:
    if design is None:
        return [{}]
    if isinstance(design, pd.DataFrame):
        design = design.to_dict("records")
    elif isinstance(design, Mapping):
        values = [
            list(v) if isinstance(v, Iterable) and not isinstance(v, str) else [v]
            for v in design.values()
        ]
        _check_size(prod(map(len, values)))
        design = [dict(zip(design, row, strict=True)) for row in product(*values)]
    if not (
        isinstance(design, list | tuple)
        and design
        and all(isinstance(row, Mapping) and set(row) == set(design[0]) for row in design)
        and all(isinstance(name, str) for name in design[0])
    ):
        raise InputError(
            "design must be {name: values} with at least one value for each name, or a list of "
            "{name: value} that all have the same names, or a DataFrame."
        )
    return [dict(row) for row in design]


def _truths(truth: Any) -> list[tuple[Any, str]]:
    """Each truth, and what to call it."""
    if isinstance(truth, pd.DataFrame):
        truth = truth.to_dict("records")
    is_list = isinstance(truth, list | tuple)
    if is_list and not truth:
        raise InputError("truth is an empty list. Give at least one {name: value}.")
    found = [(t, f"truth[{i}]") for i, t in enumerate(truth)] if is_list else [(truth, "truth")]
    for each, what in found:
        is_word = isinstance(each, str) and each == "prior"
        if not (is_word or isinstance(each, Mapping) or (each is None and not is_list)):
            raise InputError(
                f"{what} must be a dict {{name: value}}; got {each!r}. It may also be a list of "
                "those, None for the estimate, or 'prior' to draw it for each replicate."
            )
    return found


def _label(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Real | str):
        return value
    if isinstance(value, np.ndarray | list | tuple):
        return np.array2string(np.asarray(value, dtype=object), threshold=8, separator=", ")
    return getattr(value, "__name__", None) or str(value)


def _varying(truths: list[tuple[Any, str]]) -> list[str]:
    """The scalar entries that differ along a list of truths."""
    if not all(isinstance(truth, Mapping) for truth, _ in truths):
        return []
    columns = {name: [_label(t.get(name, "")) for t, _ in truths] for name in truths[0][0]}
    return [
        name
        for name, column in columns.items()
        if all(isinstance(x, numbers.Real) for x in column) and len(set(column)) > 1
    ]


@dataclass(frozen=True)
class Design:
    """The arguments of `coverage` that decide what is simulated and what is fitted."""

    focus: Any
    model: Any
    truth: Any
    design: Any
    generator: Any
    true_focus: Any
    reader: Reader
    #: Passed to the reader with each model.
    options: Mapping[str, Any]
    #: The maximum-likelihood estimate from a model's own data.
    estimate: Callable[[Model], dict[str, Any]]

    @property
    def _draws_itself(self) -> bool:
        """Whether the generator is a function of ``rng``, rather than a model or its factory."""
        return (
            _is_function(self.generator) and "rng" in inspect.signature(self.generator).parameters
        )

    def settings(self) -> list[Setting]:
        """Every row of the design with every truth, each checked before any work begins."""
        if self.true_focus is not None and self.generator is None:
            raise InputError("true_focus= goes with generator=. Otherwise the truth decides it.")
        rows, found = _rows(self.design), []
        snapshots: dict[Any, Snapshot] = {}
        for row in rows:
            built = _taken(self.model, row) | _taken(self.generator, row)
            key = tuple((name, id(value)) for name, value in built.items())
            if key not in snapshots:
                snapshots[key] = self._snapshot(row)
            truths = _truths(_resolve(self.truth, row, "truth"))
            _check_size(len(rows) * len(truths))
            varying = _varying(truths)
            for truth, what in truths:
                labels = row | {name: truth[name] for name in varying}
                found.append(self._setting(snapshots[key], row, truth, what, labels))
                found[-1].source().draw(1, np.random.default_rng(0))
        return found

    def _snapshot(self, row: Mapping[str, Any]) -> Snapshot:
        model = _resolve(self.model, row, "model")
        if model is None and self.model is not None:
            raise InputError("The function given as model= returned None. Return the pymc.Model.")
        model = context_model(model)
        generator = None
        if self.generator is not None and not self._draws_itself:
            generator = _resolve(self.generator, row, "generator")
            if not _is_model(generator):
                raise InputError(
                    "generator must be a pymc.Model, a function that returns one, or a function "
                    f"with an argument rng that returns one data set; got {generator!r}."
                )
            generator = context_model(generator)
        focus = self.focus(model) if _is_function(self.focus) else self.focus
        return Snapshot.of(self.reader, self.options, model, focus, generator)

    def _setting(
        self, snapshot: Snapshot, row: dict[str, Any], truth: Any, what: str, labels: dict[str, Any]
    ) -> Setting:
        truth = self._complete(snapshot, row, truth)
        function, known = None, row | (truth if isinstance(truth, dict) else {})
        if self._draws_itself:
            function = _bind(self.generator, known, "generator", rng=None)
        psi = _resolve(self.true_focus, known, "true_focus")
        if psi is not None and not (isinstance(_label(psi), numbers.Real) and np.isfinite(psi)):
            raise InputError(f"true_focus must be a finite number, or return one; got {psi!r}.")
        if function is not None and psi is None and (not truth or sources.is_drawn(truth)):
            raise InputError(
                "A generator function does not say what the true focus is. Pass true_focus=, or "
                "truth={name: value} for the parameters of the fitted model."
            )
        labels = {f"{name}_" if name in RESERVED else name: _label(x) for name, x in labels.items()}
        return Setting(snapshot, truth, what, None if psi is None else float(psi), function, labels)

    def _complete(self, snapshot: Snapshot, row: dict[str, Any], truth: Any) -> Any:
        """The truth, with the factors that are parameters, and by default the estimate."""
        models = snapshot.open()
        names = models.fitted.space.names
        if models.generator is not None:
            names = [rv.name for rv in models.generator.free_RVs]
        functions = (self.model, self.truth, self.generator, self.true_focus)
        taken = {name for function in functions for name in _taken(function, row)}
        if unused := [name for name in row if name not in taken and name not in names]:
            raise InputError(
                f"The design's {unused[0]!r} is neither an argument of a function given as model=, "
                f"truth= or generator=, nor one of the parameters {list_names(names, most=12)}."
            )
        own = {name: x for name, x in row.items() if name in names}
        if isinstance(truth, str):
            if own:
                raise InputError(
                    f"The design sets {next(iter(own))!r}, which truth='prior' would draw. Give "
                    "the other parameters SciPy distributions in truth={name: distribution}."
                )
            return truth
        # A truth function has the last word on the factors that it takes.
        own = {
            n: x
            for n, x in own.items()
            if n not in _taken(self.truth, row) or n not in (truth or ())
        }
        if truth is None and self.generator is None and set(own) != set(names):
            truth = self.estimate(models.fitted)
        return dict(truth or {}) | own
