"""Names for the array types that pass between the layers."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

#: One array per observed variable. In a batch, each has a leading axis of data sets.
Data = tuple[Array, ...]

#: A JAX array, or a NumPy array where a function serves both.
Tensor = Any

#: A traceable function held in a `jax.tree_util.Partial`, whose arrays are therefore arguments
#: of the compiled code: new covariates need no new compilation.
Function = Any

#: ``score(x, rows)``: the normal score of C(x[i]) for data set ``rows[i]``.
Score = Callable[[Array, Array], Array]
