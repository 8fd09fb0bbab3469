"""Questions about PyTensor graphs, and their evaluation in NumPy without compiling."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor
import scipy.special
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from bayesconf.bridge.draws import QUICKER

#: Operations that only pick, copy or reorder the elements of their first input.
REARRANGING = ("DimShuffle", "Reshape", "SpecifyShape", "Identity", "ViewOp", "Alloc", "Repeat")
_LINEAR = (*REARRANGING, "Add", "Sub", "Neg", "Sum", "Join", "MakeVector", "Second", "CumOp")
_PRODUCTS = ("Mul", "Dot", "Matmul", "StructuredDot", "Einsum")
#: What PyTensor would do one element at a time, in Python.
_UFUNCS: dict[str, Callable[..., Any]] = {
    "Cast": lambda x: x,
    "Identity": lambda x: x,
    "Second": lambda x, y: np.broadcast_arrays(x, y)[1].copy(),
    "Clip": lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    "Reciprocal": np.reciprocal,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -0.693, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


def without_compiling() -> Any:
    """A context in which PyTensor folds constants in Python rather than in C."""
    return pytensor.config.change_flags(cxx="", mode="FAST_COMPILE")


def op_name(variable: Variable) -> str:
    """The class name of the operation behind a variable, looking inside elementwise ones."""
    if variable.owner is None:
        return ""
    op = variable.owner.op
    return type(op.scalar_op if isinstance(op, Elemwise) else op).__name__


def behind(link: str, x: Variable) -> Variable | None:
    """The argument of an inverse link function, if x is one."""
    if op_name(x) == "DimShuffle":
        inner = behind(link, x.owner.inputs[0])
        return None if inner is None else x.owner.op(inner)
    return x.owner.inputs[0] if op_name(x) == link else None


def has_loop(op: Any) -> bool:
    """Whether an operation is a graph with a loop in it."""
    inner = op.fgraph.apply_nodes if isinstance(op, OpFromGraph) else ()
    return any(isinstance(node.op, Scan) for node in inner)


def sources(outputs: Iterable[Variable], candidates: Collection[Variable]) -> list[Variable]:
    """The candidates whose values, not merely their shapes, reach the outputs."""
    wanted, found, seen, stack = set(candidates), set(), set(), list(outputs)
    while stack:
        variable = stack.pop()
        if variable in seen:
            continue
        seen.add(variable)
        if variable in wanted:
            found.add(variable)
        elif variable.owner is not None and not isinstance(variable.owner.op, Shape | Shape_i):
            stack.extend(variable.owner.inputs)
    return [candidate for candidate in candidates if candidate in found]


def is_affine(output: Variable, inputs: Collection[Variable]) -> bool:
    """Whether the graph's form makes an output a linear function of the inputs plus a constant."""
    moving = set(inputs)
    for node in toposort([output], blockers=list(inputs)):
        places = [i for i, variable in enumerate(node.inputs) if variable in moving]
        if not places or isinstance(node.op, Shape | Shape_i):
            continue
        name = op_name(node.outputs[0])
        if name == "Blockwise":
            name = type(node.op.core_op).__name__
        linear = (
            (name in _LINEAR and getattr(node.op, "mode", "add") == "add")
            or (name == "Cast" and node.outputs[0].dtype.startswith("float"))
            or (name in _PRODUCTS and len(places) == 1)
            or (name == "TrueDiv" and places == [0])
            or ("Solve" in name and places == [1])
            or ("Subtensor" in name and max(places) <= ("Inc" in name))
        )
        if not linear:
            return False
        moving.update(node.outputs)
    return True


def leaves(outputs: Sequence[Variable]) -> list[Variable]:
    return [variable for variable in ancestors(outputs) if variable.owner is None]


def stored_value(variable: Variable) -> Any:
    """The current value of a constant or of `pm.Data`."""
    if isinstance(variable, SharedVariable):
        return variable.get_value(borrow=True)
    if isinstance(variable, Constant):
        return variable.data
    raise KeyError(variable)


def run_node(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    """Evaluate one node, in double precision whatever its declared type."""
    op = node.op
    if isinstance(op, CheckParameterValue):
        return [inputs[0] if np.all(inputs[1:]) else np.full_like(inputs[0], -np.inf)]
    if isinstance(op, TruncatedRV) and has_loop(op):
        return _by_rejection(node, inputs)
    if isinstance(op, OpFromGraph):
        inner = op.fgraph
        return evaluate(inner.outputs, dict(zip(inner.inputs, inputs, strict=True)))
    if isinstance(op, RandomVariable):
        # The generator advances in place, so that evaluating again gives a new draw.
        rng, size, *parameters = inputs
        sampler: Any = QUICKER.get(type(op), op.rng_fn)
        draw = sampler(rng, *parameters, None if size is None else tuple(size))
        return [rng, np.asarray(draw, dtype=node.outputs[1].dtype)]
    if isinstance(op, Elemwise) and node.outputs[0].dtype.startswith("float"):
        floats = [np.asarray(x, dtype=float) for x in inputs]
        name = (getattr(op.scalar_op, "nfunc_spec", None) or [None])[0]
        if (own := _UFUNCS.get(type(op.scalar_op).__name__)) is not None:
            return [np.asarray(own(*floats))]
        if name is not None:
            function = getattr(scipy.special if "." in name else np, name.rsplit(".")[-1])
            variadic = name in ("add", "multiply")
            return [np.asarray(reduce(function, floats) if variadic else function(*floats))]
    # One node of a quadrature can stand for a whole axis, which PyTensor would not broadcast.
    if isinstance(op, Alloc):
        return [np.broadcast_to(inputs[0], tuple(map(int, inputs[1:]))).copy()]
    if isinstance(op, Elemwise):
        inputs = np.broadcast_arrays(*inputs)
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    op.perform(node, list(inputs), storage)
    return [cell[0] for cell in storage]


def _by_rejection(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    """PyMC's own loop keeps room for ten thousand copies of the draws."""
    base, (*given, lower, upper) = node.op.base_rv_op.make_node(*node.inputs[:-2]), inputs
    draws = np.array(run_node(base, given)[base.op.default_output])
    for _ in range(10 * node.op.max_n_steps):
        if not (outside := (draws < lower) | (draws > upper)).any():
            return [draws, *(x for x in given if isinstance(x, np.random.Generator))]
        if isinstance(base.op, RandomVariable):
            own = [np.broadcast_to(x, draws.shape)[outside] for x in given[2:]]
            draws[outside] = run_node(base, [given[0], None, *own])[1]
        else:
            draws[outside] = run_node(base, given)[base.op.default_output][outside]
    raise ValueError("almost no draws fall between the truncation points")


class Evaluator:
    """A graph, ready to be evaluated repeatedly for given values of some of its variables."""

    def __init__(self, outputs: Sequence[Variable], given: Collection[Variable]) -> None:
        self._outputs = outputs
        self._nodes = list(toposort(outputs, blockers=list(given)))

    def __call__(self, given: Mapping[Variable, Any]) -> list[Any]:
        known = dict(given)

        def value(variable: Variable) -> Any:
            return known[variable] if variable in known else stored_value(variable)

        # Loops compile their bodies; plain Python starts far sooner than Numba or C.
        with np.errstate(all="ignore"), without_compiling():
            for node in self._nodes:
                results = run_node(node, [value(variable) for variable in node.inputs])
                for output, result in zip(node.outputs, results, strict=True):
                    known.setdefault(output, result)
        return [value(output) for output in self._outputs]


class Draw:
    """A random graph, evaluated with generators of our own. The model's generators rest."""

    def __init__(self, outputs: Sequence[Variable], given: Collection[Variable] = ()) -> None:
        self._generators = [leaf for leaf in leaves(outputs) if isinstance(leaf.type, RandomType)]
        self._evaluator = Evaluator(outputs, [*given, *self._generators])

    def __call__(self, given: Mapping[Variable, Any], rng: np.random.Generator) -> list[Any]:
        streams = dict(zip(self._generators, rng.spawn(len(self._generators)), strict=True))
        return [np.asarray(x) for x in self._evaluator({**given, **streams})]


def evaluate(outputs: Sequence[Variable], given: Mapping[Variable, Any] | None = None) -> list[Any]:
    return Evaluator(outputs, given or {})(given or {})
