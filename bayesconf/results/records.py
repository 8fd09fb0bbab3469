"""Turn results into plain records and back: JSON, one array of numbers, and some datasets.

A record names a class only from a closed set, and nothing in it is ever called or evaluated.
"""

import dataclasses
import re
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesconf import errors
from bayesconf._types import Array
from bayesconf.results.comparison import Comparison
from bayesconf.results.curve import Curve
from bayesconf.results.distribution import Distribution, Posterior
from bayesconf.results.study import Study

#: The chains and draws of a joint posterior that are kept.
KEPT_DRAWS = (4, 1000)

_OWN_MODULE = re.compile(r"bayesconf\.(results|fusion|nonparametric)(\.[a-z]\w*)*")
_LIVE = ("_mode", "_joint")


@dataclasses.dataclass(frozen=True)
class SavedJoint:
    """What a saved posterior keeps of the joint distribution, or the errors met in getting it."""

    best: dict[str, Any] | Exception
    draws: tuple[xr.Dataset, xr.Dataset] | Exception

    @classmethod
    def of(cls, posterior: Posterior) -> "SavedJoint":
        def attempt(function: Any, *arguments: Any) -> Any:
            try:
                return function(*arguments)
            except errors.BayesconfError as error:
                return error

        rng = np.random.default_rng(0)
        return cls(attempt(posterior.mode), attempt(posterior._joint, *KEPT_DRAWS, rng))

    def mode(self) -> dict[str, Any]:
        if isinstance(self.best, Exception):
            raise self.best
        return dict(self.best)

    def joint(self, chains: int, draws: int, rng: np.random.Generator) -> tuple[Any, Any]:
        if isinstance(self.draws, Exception):
            raise self.draws
        kept, observed = self.draws
        count = kept.sizes["chain"] * kept.sizes["draw"]
        if chains * draws > count:
            errors.warn(f"A saved posterior holds {count:,} joint draws, so these repeat them.")
        chosen = np.resize(rng.permutation(count), (chains, draws))
        chain, draw = (xr.Variable(("c", "d"), x) for x in np.divmod(chosen, kept.sizes["draw"]))
        found = kept.drop_vars(["chain", "draw"]).isel(chain=chain, draw=draw)
        found = found.rename(c="chain", d="draw")
        return found.assign_coords(chain=range(chains), draw=range(draws)), observed


def _own_class(value: Any) -> type | None:
    """The nearest class that a record may name."""
    for kind in type(value).__mro__:
        if _OWN_MODULE.fullmatch(kind.__module__) and _is_storable(kind):
            return kind
    return None


def _is_storable(kind: Any) -> bool:
    return isinstance(kind, type) and (
        issubclass(kind, Distribution | Comparison) or dataclasses.is_dataclass(kind)
    )


class Writer:
    """Collects the arrays of a result while describing the rest for JSON."""

    def __init__(self) -> None:
        self.numbers: list[Array] = [np.zeros(1)]
        self.datasets: list[xr.Dataset] = []
        self._count = 1

    def record(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self.record(each) for each in value]
        kind, content = self._parts(value)
        return {"kind": kind, "content": content}

    def _parts(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, Study):
            return "study", self.record(value.data)
        if isinstance(value, xr.Dataset):
            self.datasets.append(value)
            return "dataset", len(self.datasets) - 1
        if isinstance(value, Curve):
            table = value.table
            return "curve", self.record([table.scale, table.nodes, table.scores, table.has_limits])
        if (kind := _own_class(value)) is not None:
            return "object", [kind.__module__, kind.__name__, self._state(value)]
        if isinstance(value, errors.BayesconfError):
            known = next(k for k in type(value).__mro__ if k.__module__ == errors.__name__)
            return "error", [known.__name__, str(value)]
        if isinstance(value, pd.DataFrame):
            return "table", self.record(value.to_dict("tight"))
        if isinstance(value, Mapping):
            return "dict", [self.record(list(pair)) for pair in value.items()]
        if isinstance(value, tuple):
            return "tuple", self.record(list(value))
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        return "text", str(value)

    def _array(self, array: Array) -> tuple[str, Any]:
        if array.dtype.kind != "f":
            return "array", [array.shape, array.dtype.kind, self.record(array.ravel().tolist())]
        self.numbers.append(array.ravel())
        self._count += array.size
        return "numbers", [array.shape, self._count - array.size, self._count]

    def _state(self, value: Any) -> dict[str, Any]:
        state = {
            name: each
            for name, each in vars(value).items()
            if not isinstance(getattr(type(value), name, None), cached_property)
        }
        # A fusion builds its sources on demand, from things that a file cannot hold.
        if isinstance(value, Distribution) and hasattr(value, "sources"):
            state["sources"] = value.sources
            state.pop("_sources", None)
        if isinstance(value, Posterior):
            state = {name: each for name, each in state.items() if name not in _LIVE}
            state["_saved"] = state.get("_saved") or SavedJoint.of(value)
        return {name: self.record(each) for name, each in state.items()}


class Reader:
    """The inverse of `Writer`. A malformed record raises one of Python's ordinary errors."""

    def __init__(self, numbers: Array, datasets: list[xr.Dataset]) -> None:
        self._numbers, self._datasets = numbers, datasets

    def value(self, record: Any) -> Any:
        if isinstance(record, list):
            return [self.value(each) for each in record]
        if not isinstance(record, dict):
            return record
        match record["kind"], record["content"]:
            case "study", data:
                return Study(self.value(data))
            case "dataset", int(place):
                return self._datasets[place]
            case "curve", parts:
                scale, nodes, scores, has_limits = self.value(parts)
                curve = Curve.from_table(scale, nodes, scores)
                curve.has_limits, curve.table = has_limits, curve
                return curve
            case "object", [module, name, state]:
                return _rebuild(module, name, {key: self.value(x) for key, x in state.items()})
            case "error", [name, message] if name.endswith("Error"):
                return getattr(errors, name)(message)
            case "table", content:
                return pd.DataFrame.from_dict(self.value(content), orient="tight")
            case "dict", pairs:
                return dict(self.value(pairs))
            case "tuple", items:
                return tuple(self.value(items))
            case "array", [shape, kind, items]:
                kinds: dict[str, type] = {"b": bool, "i": int, "u": int, "U": str}
                array = np.fromiter(self.value(items), object)
                return array.astype(kinds.get(kind, object)).reshape(shape)
            case "numbers", [shape, start, stop]:
                return self._numbers[start:stop].reshape(shape).copy()
            case "text", str(text):
                return text
        raise ValueError(f"it has a part of the unknown kind {record['kind']!r}")


def _rebuild(module: str, name: str, state: dict[str, Any]) -> Any:
    kind = getattr(import_module(module), name) if _OWN_MODULE.fullmatch(module) else None
    if kind is None or not _is_storable(kind) or kind.__module__ != module:
        raise ValueError(f"{module}.{name} is not a kind of result")
    found = object.__new__(kind)
    # The base constructors supply any attribute that is newer than the file.
    if isinstance(found, Distribution):
        fields = {key: state[key] for key in ("focus", "name", "method")}
        Distribution.__init__(found, state["_curve"], **fields)
    elif isinstance(found, Comparison):
        Comparison.__init__(found, state["focus"], state["_outcomes"])
    if isinstance(found, Posterior):
        state |= {"_mode": state["_saved"].mode, "_joint": state["_saved"].joint}
    vars(found).update(state)
    return found
