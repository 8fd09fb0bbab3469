"""How the fit to one data set ended."""

from enum import IntEnum

import numpy as np

from bayesconf._types import Array


class Status(IntEnum):
    """The outcome for one data set. The first three are answers, the rest failures."""

    #: A regular fit.
    OK = 0
    #: The maximum lies on a bound of the parameter space.
    BOUNDARY = 1
    #: The likelihood approaches its supremum as a parameter goes to infinity.
    INFINITE = 2
    #: The optimiser stopped short of a maximum.
    NOT_CONVERGED = 3
    #: The likelihood grows without limit.
    UNBOUNDED = 4
    #: The posterior does not integrate.
    IMPROPER = 5
    #: The posterior integrator failed its diagnostics.
    INACCURATE = 6
    #: The procedure has no value for these data.
    UNDEFINED = 7


def is_answer(status: Array) -> Array:
    """Which rows hold an answer rather than a failure."""
    return np.asarray(status <= Status.INFINITE)
