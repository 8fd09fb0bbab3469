"""Rewrite a graph for accuracy and speed before JAX runs it."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import optdb
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.features import Feature
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter, out2in
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors
from pytensor.graph.utils import InconsistencyError
from pytensor.tensor.math import Sum

from bayesconf.bridge.graphs import op_name, without_compiling

_STANDARD = RewriteDatabaseQuery(
    include=["canonicalize", "stabilize", "specialize", "merge", "jax"],
    exclude=[
        *("cxx_only", "BlasOpt", "fusion", "inplace", "local_uint_constant_indices", "numba"),
        # Shapes are known while tracing, and the tuple that this makes cannot be evaluated.
        "jax_shape_parameter_as_tuple",
    ],
)


class _NoSelfReference(Feature):
    """Rejects a replacement that is computed from the variable that it replaces.

    Several rewrites in PyTensor 2.38 borrow that variable's shape. It then stays in the graph, to
    be rewritten again without end. PyTensor 3 has no such need, and does not call ``validate``.
    """

    def __init__(self) -> None:
        self._changes: dict[Variable, Variable] = {}

    def on_change_input(
        self, graph: FunctionGraph, node: Apply, i: int, old: Variable, new: Variable, **_: Any
    ) -> None:
        self._changes[old] = new

    def validate(self, graph: FunctionGraph) -> None:
        changes, self._changes = self._changes, {}
        if any(graph.clients.get(old) and old in ancestors([new]) for old, new in changes.items()):
            raise InconsistencyError


def _is_constant(x: Variable, value: float) -> bool:
    return isinstance(x, Constant) and bool((x.data == value).all())


def _operands(name: str, x: Variable | None, count: int) -> list[Variable | None]:
    """The inputs of x if it is this operation, with this many; otherwise as many Nones."""
    if x is None or op_name(x) != name or len(x.owner.inputs) != count:
        return [None] * count
    return list(x.owner.inputs)


def _normed(x: Variable | None, axis: int) -> Variable | None:
    """The matrix of which x holds the rows' squared lengths, with ``axis`` left to broadcast."""
    total = _operands("Reshape", x, 2)[0]
    matrix = _operands("Sqr", _operands("Sum", total, 1)[0], 1)[0]
    if x is None or total is None or matrix is None or not x.ndim == matrix.ndim == 2:
        return None
    return matrix if total.owner.op.axis == (1,) and x.type.shape[axis] == 1 else None


@node_rewriter([pt.clip(0.0, 0.0, 0.0).owner.op])
def _subtract_before_squaring(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Replace the squared distances of PyMC's covariance functions, max(xx + yy - 2xy, 0).

    A point's distance from itself lies on that kink. XLA recomputes it in several kernels, which
    round to different sides, and the parts of the derivative then fail to cancel.
    """
    total, lower, upper = node.inputs
    cross, norms = _operands("Add", total, 2)
    factor, product = _operands("Mul", cross, 2)
    left, turned = _operands("Dot", product, 2)
    column, row = _operands("Add", norms, 2)
    rows, columns = _normed(column, 1), _normed(row, 0)
    if rows is None or columns is None or factor is None or turned is None:
        return None
    is_distance = (
        left is rows
        and _operands("DimShuffle", turned, 1)[0] is columns
        and turned.owner.op.is_transpose
        and all(map(_is_constant, (factor, lower, upper), (-2, 0, np.inf)))
    )
    return [pt.sqr(rows.T[:, :, None] - columns.T[:, None]).sum(0)] if is_distance else None


@node_rewriter([Sum])
def _check_after_summing(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Take a support's test out of the sum, which leaves a loop that XLA runs twice as fast."""
    terms = node.inputs[0]
    if node.outputs[0].ndim or op_name(terms) != "Switch":
        return None
    test, *branches = terms.owner.inputs
    for side, (bad, good) in enumerate([branches, branches[::-1]]):
        if _is_constant(bad, -np.inf) and good.type.broadcastable == terms.type.broadcastable:
            allowed = pt.all(test if side else pt.eq(test, 0))
            return [pt.switch(allowed, good.sum(), -np.inf).astype(node.outputs[0].dtype)]
    return None


def rewrite(graph: FunctionGraph) -> None:
    graph.attach_feature(_NoSelfReference())
    with without_compiling(), np.errstate(all="ignore"):
        in2out(local_check_parameter_to_ninf_switch, _subtract_before_squaring).rewrite(graph)
        optdb.query(_STANDARD).rewrite(graph)
        out2in(_check_after_summing).rewrite(graph)
