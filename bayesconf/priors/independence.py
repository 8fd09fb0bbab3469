"""The independence Jeffreys prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Function, Tensor
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.kernels import apply, traced_information
from bayesconf.likelihood.problem import Problem, list_names
from bayesconf.priors.base import Density, Prior
from bayesconf.priors.chart import Chart, corners, is_additive
from bayesconf.priors.pivots import log_pivots


def _block(diagonal: Function, frame: Frame, u: Tensor, mask: Tensor) -> Tensor:
    """Half the log determinant of the information of the masked coordinates."""
    information = traced_information(diagonal, frame, (u - frame.origin) / jnp.diag(frame.basis))
    return 0.5 * log_pivots(jnp.where(mask[:, None] & mask, information, jnp.eye(len(u))))[0].sum()


def _product(block: Function, anchor: Tensor, masks: Tensor, frame: Frame, z: Tensor) -> Tensor:
    u = frame.unconstrained(z)
    return jax.vmap(lambda mask: block(jnp.where(mask, u, anchor), mask))(masks).sum()


@dataclass(frozen=True)
class IndependenceJeffreys(Prior):
    """The product of Jeffreys's priors for each group of parameters, the others being known.

    Each variable is a group, unless ``groups`` lists some that belong together. For a normal
    mean and spread it is 1 / sigma. It is refused where a group's prior would depend on the
    values at which the others are held.
    """

    groups: Sequence[Sequence[str]] = ()
    name: str = "independence"

    def density(self, problem: Problem) -> Density:
        problem.require_identified(
            "The Fisher information is singular, so no Jeffreys prior exists"
        )
        space = problem.model.space
        labels = space.owners.copy()
        for number, group in enumerate(self.groups, start=len(space.names)):
            for name in [group] if isinstance(group, str) else group:
                if (labels[own := space.coordinates(name, "groups")] >= len(space.names)).any():
                    raise InputError(f"groups names {name!r} twice.")
                labels[own] = number
        chart, masks = Chart(problem), labels == np.unique(labels)[:, None]
        axes = Frame.at(space, chart.anchor, chart.steps)
        block = Partial(_block, chart.expectation.diagonal, axes)
        cost = (chart.expectation.diagonal_cost + space.size) * space.size
        groups = [[space.labels[j] for j in np.flatnonzero(mask)] for mask in masks]
        for mask, names in zip(masks, groups, strict=True):
            u = np.concatenate(corners(chart.anchor, chart.points, np.flatnonzero(mask)))
            if not is_additive(
                apply(block, u, np.tile(mask, (len(u), 1)), cost=cost).reshape(4, -1)
            ):
                raise NotApplicableError(
                    f"The Jeffreys prior of {list_names(names)} alone changes shape with the other "
                    "parameters, so there is no independence prior. Put it in one group with them, "
                    "by bc.priors.IndependenceJeffreys(groups=[[...]])."
                )
        details: dict[str, Any] = {
            "derivation": "product of the groups' own Jeffreys priors",
            "groups": groups,
        }
        if approximation := problem.model.expectation.approximation:
            details["derivation"] += f", from {approximation}"
        function = Partial(_product, block, chart.anchor, masks, problem.frame)
        return Density(problem, function, cost * len(masks), details=details)
