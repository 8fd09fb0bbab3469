"""The models of a scenario, frozen so that they can travel to workers and outlast `set_data`."""

import pickle
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import cloudpickle

from bayesconf.errors import InputError
from bayesconf.likelihood.model import Model

#: ``reader(model, focus, **options)`` turns a PyMC model into what the engine needs.
Reader = Callable[..., Model]


def pack(thing: Any, what: str) -> bytes:
    """Serialise something for this study's own processes. Nothing packed is ever stored."""
    try:
        return bytes(cloudpickle.dumps(thing))
    except (TypeError, pickle.PicklingError, RecursionError) as error:
        raise InputError(
            f"{what} cannot be copied ({error}). Keep open files, locks and connections out of "
            "it, and out of the functions that it uses."
        ) from error


@dataclass(frozen=True)
class Models:
    """A snapshot, opened."""

    #: The model that is fitted, as read and as declared.
    fitted: Model
    declared: Any
    #: The PyMC model that makes the data, if it is another.
    generator: Any


@dataclass(frozen=True)
class Snapshot:
    """Everything that decides how a model is read, as it was when the study began."""

    content: bytes = field(repr=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(
        cls, reader: Reader, options: Mapping[str, Any], model: Any, focus: Any, generator: Any
    ) -> "Snapshot":
        return cls(pack((reader, dict(options), model, focus, generator), "The model"))

    def open(self) -> Models:
        return _open(self)


@lru_cache(maxsize=4)
def _open(snapshot: Snapshot) -> Models:
    reader, options, model, focus, generator = pickle.loads(snapshot.content)
    return Models(reader(model, focus, **options), model, generator)
