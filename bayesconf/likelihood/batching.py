"""Run a JAX function over any number of rows while compiling it for at most two sizes."""

import hashlib
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import jax
import numpy as np

from bayesconf._types import Array

#: Numbers that one call may touch: small enough to stay in the processor's cache.
_BUDGET = 2**19


def power_of_two(limit: float, largest: int) -> int:
    """The largest power of two up to both limits, and at least 1."""
    return int(2 ** np.floor(np.log2(np.clip(limit, 1, largest))))


@cache
def _compiled(function: Callable[..., Any], is_light: bool) -> Callable[..., Any]:
    """A light call is mostly overhead, so it is compiled in haste."""
    return jax.jit(  # type: ignore[no-any-return]
        lambda shared, rows: jax.vmap(lambda row: function(*shared, *row))(rows),
        compiler_options={"xla_backend_optimization_level": 0}
        if is_light
        else {"xla_cpu_prefer_vector_width": 512},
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


def map_rows(
    function: Callable[..., Any],
    shared: tuple[Any, ...],
    rows: tuple[Any, ...],
    cost: int,
    largest: int = 1024,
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
    large = power_of_two(_BUDGET / max(cost, 1), largest)
    small = max(large // 32, min(large, 4) if cost < _BUDGET // 64 else 1)
    pieces: list[list[Array]] = []
    start = 0
    with jax.enable_x64(True):
        while start < count or not pieces:
            left = count - start
            size = large if count > 8 * small and left > 4 * small else small
            chunk = [_pad(leaf[start : start + size], size) for leaf in leaves]
            compiled = _compiled(function, size * cost < _BUDGET // 16)
            result = compiled(shared, jax.tree.unflatten(structure, chunk))
            outputs, layout = jax.tree.flatten(result)
            pieces.append([np.asarray(output)[:left] for output in outputs])
            start += size
    return jax.tree.unflatten(layout, [np.concatenate(part) for part in zip(*pieces, strict=True)])


def _pad(chunk: Array, size: int) -> Array:
    if len(chunk) == size:
        return chunk
    padded = np.zeros((size, *chunk.shape[1:]), dtype=chunk.dtype)
    if len(chunk):
        padded[: len(chunk)], padded[len(chunk) :] = chunk, chunk[-1]
    return padded
