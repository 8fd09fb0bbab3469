"""Turn PyTensor graphs into JAX functions whose data are arguments.

Whatever does not depend on the inputs is evaluated first, in NumPy, and passed in. What is left
is the model's structure, and equal structures share one `Program`. JAX therefore reuses its
compiled code after `pm.set_data`, and for a model that is built anew.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import toposort
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.tensor.random.type import RandomType

from bayesconf._types import Function
from bayesconf.bridge.graphs import evaluate, leaves, run_node
from bayesconf.bridge.ops import jax_op
from bayesconf.bridge.rewrites import rewrite
from bayesconf.errors import UnsupportedModelError
from bayesconf.likelihood.batching import to_device

_REMEMBERED = 256
_programs: OrderedDict[Hashable, "Program"] = OrderedDict()


class Interpreter:
    """Runs a graph under JAX's tracing. Values known at that time, such as shapes, stay known."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._nodes = list(toposort(outputs))
        self._functions: dict[Apply, Callable[..., Any]] = {}

    def _function(self, node: Apply) -> Callable[..., Any]:
        if node not in self._functions:
            generic = jax_funcify.dispatch(type(node.op)) is jax_funcify.dispatch(OpFromGraph)
            self._functions[node] = (
                Interpreter(node.op.fgraph.inputs, node.op.fgraph.outputs)
                if generic
                else jax_op(node)
            )
        return self._functions[node]

    def __call__(self, *arguments: Any) -> list[Any]:
        known = dict(zip(self._inputs, arguments, strict=True))

        def value(variable: Variable) -> Any:
            return variable.data if isinstance(variable, Constant) else known[variable]

        for node in self._nodes:
            inputs = [value(variable) for variable in node.inputs]
            if any(isinstance(x, jax.Array | jax.core.Tracer) for x in inputs):
                results = self._function(node)(*inputs)
            else:
                with np.errstate(all="ignore"):
                    results = run_node(node, inputs)
            results = results if isinstance(results, list | tuple) else [results]
            known.update(zip(node.outputs, results, strict=True))
        return [value(output) for output in self._outputs]


class Program:
    """A stabilised graph: ``program(constants, *inputs)``, where inputs may be nested tuples."""

    def __init__(self, inputs: list[Variable], outputs: list[Variable], is_single: bool) -> None:
        graph = FunctionGraph(inputs, outputs, clone=True)
        rewrite(graph)
        self._interpreter = Interpreter(graph.inputs, graph.outputs)
        self._is_single = is_single

    def __call__(self, constants: tuple[Any, ...], *inputs: Any) -> Any:
        outputs = self._interpreter(*jax.tree.leaves(inputs), *constants)
        return outputs[0] if self._is_single else tuple(outputs)


def _is_structural(value: Any) -> bool:
    """Whether rewrites or shapes may depend on a value, so that it must stay in the graph."""
    if not isinstance(value, np.ndarray | np.generic):
        return True
    if value.dtype.kind == "b":
        return True
    if value.dtype.kind != "f":
        return bool(value.size <= 8)
    if value.size != 1:
        return bool(value.size == 0)
    number = float(value.ravel()[0])
    return not np.isfinite(number) or (abs(number) <= 4 and 2 * number == int(2 * number))


def _fingerprint(value: Any) -> Hashable:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, value.tobytes()
    return repr(value)


def _op_key(op: Any) -> Hashable:
    if not isinstance(op, OpFromGraph):
        return op  # type: ignore[no-any-return]
    inner = op.fgraph
    names = {v: _fingerprint(v.data) for v in leaves(inner.outputs) if isinstance(v, Constant)}
    return type(op).__name__, _structure(
        inner.inputs, toposort(inner.outputs), inner.outputs, names
    )


def _structure(
    inputs: Sequence[Variable], nodes: Any, outputs: Sequence[Variable], names: dict[Any, Any]
) -> Hashable:
    names = names | {variable: ("input", i, variable.type) for i, variable in enumerate(inputs)}
    steps = []
    for position, node in enumerate(nodes):
        steps.append((_op_key(node.op), tuple(names[variable] for variable in node.inputs)))
        names.update({output: (position, i) for i, output in enumerate(node.outputs)})
    return len(inputs), tuple(steps), tuple(names[output] for output in outputs)


def translate(inputs: Sequence[Variable], outputs: Variable | Sequence[Variable]) -> Function:
    """A JAX function of ``inputs``, which it accepts grouped into tuples in any way."""
    is_single = isinstance(outputs, Variable)
    results = [pt.as_tensor_variable(x) for x in ([outputs] if is_single else outputs)]
    moving, nodes = set(inputs), []
    for node in toposort(results, blockers=list(inputs)):
        if any(isinstance(variable.type, RandomType) for variable in node.inputs):
            raise UnsupportedModelError(
                f"The model draws at random ({node.op}) inside its likelihood or focus. "
                "Register every distribution with the model; do not use .dist() as a value."
            )
        if any(variable in moving for variable in node.inputs):
            moving.update(node.outputs)
            nodes.append(node)
    used = [variable for node in nodes for variable in node.inputs] + results
    fixed = [variable for variable in dict.fromkeys(used) if variable not in moving]
    values = dict(zip(fixed, evaluate(fixed), strict=True))
    passed = [v for v in fixed if not _is_structural(values[v])]
    names = {v: (v.type, _fingerprint(values[v])) for v in fixed if _is_structural(values[v])}
    key = is_single, _structure([*inputs, *passed], nodes, results, names)

    if key not in _programs:
        slots = {v: v.type() for v in [*inputs, *passed]}
        constants = {v: _constant(v, values[v]) for v in names if not isinstance(v, Constant)}
        graph = clone_replace(results, slots | constants)
        _programs[key] = Program(list(slots.values()), graph, is_single)
        if len(_programs) > _REMEMBERED:
            _programs.popitem(last=False)
    _programs.move_to_end(key)
    arrays = [np.asarray(values[v]) for v in passed]
    widened = tuple(x.astype(float) if x.dtype.kind == "f" else x for x in arrays)
    return Partial(_programs[key], to_device(widened))


def _constant(variable: Variable, value: Any) -> Constant:
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(variable.type.dtype)
    return variable.type.make_constant(value)
