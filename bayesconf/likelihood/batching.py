"""Run a JAX function over any number of rows while compiling it for one size, or two in bulk."""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import jax
import numpy as np

from bayesconf._types import Array

#: Numbers that one call may touch: small enough to stay in the processor's cache.
_BUDGET = 2**19
OPTIONS: dict[str, Any] = {}
if jax.__version_info__ >= (0, 12, 2):
    # Up to a third quicker. Earlier releases get arctan wrong at this width.
    OPTIONS["xla_cpu_prefer_vector_width"] = 512
if jax.__version__ == "0.10.2":
    # Its library fusions get long batched sums wrong (jax-ml/jax#39103), and can crash.
    OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""
_LIGHT: dict[str, Any] = {"xla_backend_optimization_level": 1}
_is_bulk = ContextVar("is_bulk", default=False)


@contextmanager
def in_bulk(is_worthwhile: bool = True) -> Iterator[None]:
    """For work long enough to repay compiling each function again, for a larger batch."""
    token = _is_bulk.set(is_worthwhile or _is_bulk.get())
    try:
        yield
    finally:
        _is_bulk.reset(token)


def is_in_bulk() -> bool:
    return _is_bulk.get()


def power_of_two(limit: float, largest: int) -> int:
    """The largest power of two up to both limits, and at least 1."""
    return 1 << (int(min(max(limit, 1), largest)).bit_length() - 1)


@cache
def _compiled(function: Callable[..., Any], is_light: bool) -> Callable[..., Any]:
    """A light call is mostly overhead, so it is compiled in haste."""
    return jax.jit(  # type: ignore[no-any-return]
        lambda shared, rows: jax.vmap(lambda row: function(*shared, *row))(rows),
        compiler_options=OPTIONS | _LIGHT if is_light else OPTIONS,
    )


def to_device(tree: Any) -> Any:
    """Hand arrays to JAX once, in double precision, rather than at every call."""
    with jax.enable_x64(True):
        return jax.device_put(tree)


def fingerprint(tree: Any) -> Hashable:
    """A key that is equal for functions with the same structure and the same constants."""
    leaves, structure = jax.tree.flatten(tree)
    digest = hashlib.sha256()
    for leaf in map(np.asarray, leaves):
        digest.update(repr(leaf.shape).encode() + leaf.tobytes())
    return structure, digest.digest()


def called(function: Callable[..., Any], *arguments: Any) -> Any:
    """For `map_rows`, when the function is itself one of the shared trees."""
    return function(*arguments)


def map_rows(
    function: Callable[..., Any],
    shared: tuple[Any, ...],
    rows: tuple[Any, ...],
    cost: int,
    largest: int = 4096,
) -> Any:
    """Evaluate ``function(*shared, *row)`` for each row, and stack the results in NumPy.

    Parameters
    ----------
    function
        A module-level function, so that its compilations outlive any one model.
    shared, rows
        Trees of arrays; those in ``rows`` have a leading batch axis.
    cost
        Roughly how many numbers one row touches.
    largest
        The most rows worth taking in one call.
    """
    leaves, structure = jax.tree.flatten(rows)
    count = len(leaves[0])
    most = power_of_two(_BUDGET / max(cost, 1), largest)
    small = max(most // 8, min(most, 4) if cost < _BUDGET // 64 else 1)
    # Scratch space of over 32 MB is mapped afresh at each call, which can take most of its time.
    large = max(power_of_two(_BUDGET / 2 / max(cost, 1), largest), small)
    pieces: list[list[Array]] = []

    def collect(result: Any) -> None:
        pieces.append([np.asarray(output) for output in jax.tree.leaves(result)])

    start, running = 0, None
    with jax.enable_x64(True):
        while start < count or running is None:
            is_large = _is_bulk.get() and count - start > 3 * small
            size = large if is_large else small
            chunk = [_pad(leaf[start : start + size], size) for leaf in leaves]
            compiled = _compiled(function, size * cost <= _BUDGET // 8)
            # Each call is dispatched before the last is waited for, so that JAX is never idle.
            last, running = running, compiled(shared, jax.tree.unflatten(structure, chunk))
            if last is not None:
                collect(last)
            start += size
    collect(running)
    stacked = [np.concatenate(part)[:count] for part in zip(*pieces, strict=True)]
    return jax.tree.unflatten(jax.tree.structure(running), stacked)


def _pad(chunk: Array, size: int) -> Array:
    if len(chunk) == size:
        return chunk
    padded = np.zeros((size, *chunk.shape[1:]), dtype=chunk.dtype)
    if len(chunk):
        padded[: len(chunk)], padded[len(chunk) :] = chunk, chunk[-1]
    return padded
