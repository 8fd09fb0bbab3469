"""Find which inputs each output of a function depends on, in far fewer passes than inputs."""

from typing import Any

import jax
import numpy as np
from scipy import sparse

from bayesconf._types import Array, Function, Tensor
from bayesconf.likelihood.batching import map_rows


def _responds(function: Function, known: Any, point: Tensor, direction: Tensor) -> Tensor:
    return jax.jvp(lambda x: function(known, x), (point,), (direction,))[1] != 0


def sparsity(function: Function, known: Any, point: Array, outputs: int) -> sparse.csr_array:
    """The pattern of the Jacobian of ``function(known, x)`` in x, at a generic point.

    Inputs are dealt into buckets, and each bucket is split by every bit of its members' ranks. An
    output that responds to one side of each split has a single input there, which the splits spell
    out. Outputs with a crowded bucket are tried again with more buckets.
    """
    size, rng = len(point), np.random.default_rng(0)
    strengths, order = rng.uniform(1, 2, size), np.arange(size)
    pending, buckets = np.ones(outputs, dtype=bool), 4
    found: list[tuple[Array, Array]] = []
    while pending.any():
        bits = int(np.ceil(np.log2(max(size / buckets, 1))))
        if 2 * bits * buckets >= size or not bits:
            buckets, bits = size, 0
        ranks, crowded, entries = np.arange(2**bits), np.zeros(outputs, dtype=bool), []
        sides = (ranks >> np.arange(bits)[:, None]) & 1 == 1
        splits = np.concatenate([sides, ~sides]) if bits else np.ones((1, 1), dtype=bool)
        stride = max(2**22 // (len(splits) * (outputs + size)), 1)
        for first in range(0, buckets, stride):
            some = np.arange(first, min(first + stride, buckets))
            directions = np.zeros((len(some), len(splits), size))
            for own, bucket in zip(directions, some, strict=True):
                members = order[bucket::buckets]
                own[:, members] = splits[:, : len(members)] * strengths[members]
            rows = (directions.reshape(-1, size),)
            hits = map_rows(_responds, (function, known, point), rows, outputs + size, 16)
            hits = hits.reshape(len(some), len(splits), outputs) & pending
            crowded |= (hits[:, :bits] & hits[:, bits : 2 * bits]).any(axis=(0, 1))
            which, output = np.nonzero(hits.any(axis=1))
            rank = hits[which, :bits, output] @ 2 ** np.arange(bits)
            entries.append((output, order[np.minimum(some[which] + buckets * rank, size - 1)]))
        found += [(row[~crowded[row]], column[~crowded[row]]) for row, column in entries]
        pending, order, buckets = crowded, rng.permutation(size), 3 * buckets
    rows_, columns = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((np.ones(len(rows_), dtype=int), (rows_, columns)), (outputs, size))
