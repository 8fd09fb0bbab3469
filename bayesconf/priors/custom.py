"""A prior that the user writes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Tensor
from bayesconf.errors import InputError
from bayesconf.likelihood.problem import Problem, list_names
from bayesconf.priors.base import Density, Prior, from_declared_scale


@dataclass(frozen=True)
class Custom(Prior):
    """A prior given by its log density on the declared scales, up to a constant.

    Parameters
    ----------
    logpdf
        A function of ``{name: value}``, written with `jax.numpy`. An array that it returns is
        summed. The supports are those that the model declares.

    Examples
    --------
    >>> Custom(lambda p: -jnp.log(p["sigma"]), name="1/sigma")
    """

    logpdf: Callable[[dict[str, Any]], Any]
    name: str = "custom"

    def __post_init__(self) -> None:
        if not callable(self.logpdf):
            raise InputError(f"logpdf must be a function of a dict; got {self.logpdf!r}.")

    def density(self, problem: Problem) -> Density:
        names = problem.model.space.names

        def total(theta: tuple[Tensor, ...]) -> Tensor:
            return jnp.sum(jnp.asarray(self.logpdf(dict(zip(names, theta, strict=True))), float))

        try:
            with jax.enable_x64(True):
                # Tracing afresh picks up any values that the function closes over, as they are now.
                jax.eval_shape(total, problem.frame.theta(np.zeros(problem.frame.size), np))
        except KeyError as error:
            raise InputError(
                f"The prior {self.name!r} asks for {error}, but the parameters of the likelihood "
                f"are {list_names(names, most=20)}."
            ) from None
        except TypeError as error:
            raise InputError(
                f"The prior {self.name!r} cannot be traced ({str(error).splitlines()[0]}). "
                "Write it with jax.numpy, using jnp.where in place of if, and return a number."
            ) from error
        details = {"derivation": "given by the user"}
        return from_declared_scale(
            problem.complete, Partial(total), cost=4 * problem.model.space.size, details=details
        )
