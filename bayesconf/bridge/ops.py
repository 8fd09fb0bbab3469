"""JAX implementations of single PyTensor operations.

PyTensor's own are used unless they lose derivatives, need TensorFlow Probability, or reject a
shape that is in fact known while tracing. Nothing is registered with PyTensor, whose dispatch
tables are shared by the whole process.
"""

import warnings
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce, Elemwise

from bayesconf._types import Tensor
from bayesconf.errors import UnsupportedModelError
from bayesconf.likelihood import incomplete, indexing, special


def _is_plain(x: Any) -> bool:
    return not isinstance(x, jax.core.Tracer) and bool(np.isfinite(x).all())


def _multiply(*factors: Tensor) -> Tensor:
    def times(x: Tensor, y: Tensor) -> Tensor:
        return x * y if _is_plain(x) or _is_plain(y) else special.multiply(x, y)

    return reduce(times, factors)


def _power(x: Tensor, y: Tensor) -> Tensor:
    if _is_plain(y) and np.size(y) == 1 and (whole := np.ravel(y)[0]) == int(whole):
        return jnp.asarray(x, dtype=float) ** int(whole) * np.ones(np.shape(y))
    return special.power(x, y) if np.size(y) == 1 else special.powers(x, y)


def _subtract(x: Tensor, y: Tensor) -> Tensor:
    """In a table of differences, equal products must cancel exactly.

    A fused multiply-add would leave their rounding error, with a sign that varies between the
    kernels of one derivative. The selection keeps each product apart from the subtraction.
    """
    x, y = _widen(x), _widen(y)
    if jnp.ndim(x) > 1 and not (_is_plain(x) or _is_plain(y)):
        x, y = (jnp.where(jnp.isnan(side), jnp.nan, side) for side in (x, y))
    return x - y


#: For operations with a floating-point result, by the name of the scalar operation.
_SCALAR: dict[str, Callable[..., Tensor]] = {
    "Cast": partial(jnp.asarray, dtype=float),
    "Sub": _subtract,
    "Mul": _multiply,
    "TrueDiv": special.divide,
    "Reciprocal": special.reciprocal,
    "Pow": _power,
    "Sqr": special.square,
    "Sqrt": special.sqrt,
    "Exp": special.exp,
    "Expm1": special.expm1,
    "Log": special.log,
    "Log1p": special.log1p,
    "Log1mexp": special.log1mexp,
    "Sigmoid": special.sigmoid,
    "Softplus": special.softplus,
    "GammaLn": special.gammaln,
    "Psi": special.digamma,
    "TriGamma": special.trigamma,
    "ArcTan": special.arctan,
    "Erf": special.erf,
    "Erfc": special.erfc,
    "Erfcx": special.erfcx,
    "GammaInc": lambda a, x: incomplete.gamma_shares(a, x)[0],
    "GammaIncC": lambda a, x: incomplete.gamma_shares(a, x)[1],
    "BetaInc": lambda a, b, x: incomplete.beta_shares(a, b, x)[0],
}


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in shape)


def _split(axis: int | None, x: Tensor, *rest: Any) -> list[Tensor]:
    """The last input holds the sizes. In PyTensor 2 the axis is an input too."""
    return jnp.split(x, np.cumsum(rest[-1])[:-1], int(rest[0]) if axis is None else axis)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    """With the coefficients first, a batch of predictors is laid out as the data are."""
    if jnp.ndim(left) == 2 and jnp.size(right) == jnp.shape(left)[1]:
        product = jax.lax.dot_general(_widen(right).ravel(), _widen(left), (((0,), (1,)), ((), ())))
        return product if jnp.ndim(right) == 1 else product[:, None]
    return jnp.dot(left, right)


_TENSOR: dict[str, Callable[..., Tensor]] = {
    "Dot": _dot,
    "Shape": lambda x: np.array(jnp.shape(x), dtype=np.int64),
    "SpecifyShape": lambda x, *shape: x,
    "Reshape": lambda x, shape: jnp.reshape(x, _sizes(shape)),
    "Alloc": lambda x, *shape: jnp.broadcast_to(x, _sizes(shape)),
    "ScalarFromTensor": lambda x: x,
    "TensorFromScalar": lambda x: x,
}


def _widen(x: Any) -> Any:
    return x if getattr(x, "dtype", None) == np.float64 else jnp.asarray(x, dtype=float)


def _takes_rows(node: Apply) -> bool:
    """Whether this is x[i], for one vector i of whole numbers."""
    is_first = tuple(getattr(node.op, "idx_list", (0,))) == (0,) and len(node.inputs) == 2
    return is_first and node.inputs[1].ndim == 1 and "int" in node.inputs[1].dtype


def jax_op(node: Apply) -> Callable[..., Any]:
    """The JAX function for a node; floating-point work is always in double precision."""
    op, name = node.op, type(node.op).__name__
    if type(getattr(op, "core_op", op)).__name__ == "PosDefMatrix":
        return lambda x: jnp.isfinite(jnp.linalg.cholesky(x)).all((-1, -2))
    is_float = str(getattr(node.outputs[0], "dtype", "")).startswith("float")
    if name in _TENSOR and (is_float or name != "Dot"):
        return _TENSOR[name]
    if name == "Shape_i":
        return lambda x: np.array(jnp.shape(x)[op.i], dtype=np.int64)
    if name == "Split":
        return partial(_split, getattr(op, "axis", None))
    if isinstance(op, CheckAndRaise):
        return lambda x, *conditions: x
    if isinstance(op, CAReduce) and name == "Sum" and is_float:
        return lambda x: jnp.sum(x, axis=op.axis)
    if name == "All" and node.inputs[0].ndim and not node.outputs[0].ndim:
        # XLA reduces floats many times faster than booleans.
        return lambda x: jnp.where(x, 0.0, 1.0).sum() == 0
    if name.startswith("AdvancedSubtensor") and is_float and _takes_rows(node):
        return indexing.take
    if isinstance(op, Elemwise):
        op = op.scalar_op
        name = type(op).__name__
        if is_float and name in _SCALAR:
            return _SCALAR[name]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Skipping .* Op")
            function: Callable[..., Any] = jax_funcify(op, node=node)
    except NotImplementedError as error:
        raise UnsupportedModelError(
            f"The model uses the operation {op}, which cannot be run in JAX. Rewrite that part "
            "of it with ordinary pm.math functions."
        ) from error
    if name.endswith("SortOp"):
        return lambda x, *axis: function(x, *map(int, axis))
    if "IncSubtensor" in name:
        return lambda x, *rest: function(jnp.asarray(x), *rest)
    if is_float and isinstance(node.op, Elemwise) and name != "Switch":
        return lambda *inputs: function(*map(_widen, inputs))
    return function
