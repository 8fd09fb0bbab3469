"""A model's likelihood, information and simulator at a named point, without fitting it."""

import numpy as np
from jax.tree_util import Partial

from bayesconf.likelihood import kernels
from bayesconf.likelihood.frame import Frame
from bayesconf.priors.view import _elements


def _frame(read, point):
    u = read.space.unconstrain(read.space.read(point, "point"))
    return Frame.at(read.space, u, np.ones(len(u))), np.zeros((1, len(u)))


def loglik(read, point):
    return kernels.values(read.loglik, *_frame(read, point), tuple(x[None] for x in read.data))[0]


def information(read, point):
    """On the declared scales."""
    frame, z = _frame(read, point)
    inverse = np.linalg.inv(kernels.jacobians(Partial(_elements), frame, z, cost=1)[1][0])
    return inverse.T @ kernels.information(read.expectation, frame, z)[0] @ inverse


def simulate(read, point, count):
    return read.simulate(read.space.read(point, "point"), count, np.random.default_rng(0))
