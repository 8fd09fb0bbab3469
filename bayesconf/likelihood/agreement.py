"""Whether simulated data come from the distribution that a likelihood describes."""

import numpy as np

from bayesconf._types import Array, Data, Function
from bayesconf.likelihood import kernels
from bayesconf.likelihood.frame import Frame

#: The standard errors beyond which a mean is not what it should be.
_SIGNIFICANT = 5.0


def disagreement(loglik: Function, frame: Frame, data: Data, is_regular: bool) -> str | None:
    """What is wrong with data said to be drawn at the frame's origin, if anything.

    The likelihood ratio of any nearby parameters has mean one, which says that the score has mean
    zero and the right variance. If the support moves, the mean can be less but never more.
    """
    count, cost = len(data[0]), sum(x[0].size for x in data)
    value, scores = kernels.gradients(loglik, frame, np.zeros((count, frame.size)), data, cost=cost)
    possible = np.isfinite(value)
    if possible.mean() < 0.99:
        return f"{1 - possible.mean():.0%} of its data sets have no likelihood"
    data, value, scores = kernels.take(data, possible), value[possible], scores[possible]
    sizes = np.sqrt(np.mean(np.nan_to_num(scores) ** 2, axis=0))
    usable = np.flatnonzero(sizes > 0)
    for axis in usable[np.argsort(-np.abs(scores.mean(axis=0)[usable] / sizes[usable]))][:12]:
        step = np.eye(frame.size)[axis] * min(0.3 / sizes[axis], frame.longest_step[axis] / 10)
        points = np.broadcast_to([step, -step], (len(value), 2, frame.size))
        each = (kernels.values(loglik, frame, points[:, k], data, cost=cost) for k in (0, 1))
        up, down = (np.expm1(np.nan_to_num(x - value, nan=-np.inf).clip(max=3)) for x in each)
        errors = np.array([_standardised(x) for x in (up, down, up + down)])
        if (errors > _SIGNIFICANT).any() or (is_regular and errors[2] < -1.5 * _SIGNIFICANT):
            fault = "mean zero" if errors[:2].max() > _SIGNIFICANT else "the right variance"
            return f"the score of {frame.space.labels[axis]!r} does not have {fault}"
    return None


def _standardised(x: Array) -> float:
    return float(x.mean() / (x.std() / np.sqrt(len(x)) + 1e-9))
