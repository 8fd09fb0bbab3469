"""Every error and warning that bayesconf raises."""

import os
import sys
import warnings

_PACKAGE = os.path.dirname(__file__)


class BayesconfError(Exception):
    """Base class of all errors raised by bayesconf."""


class InputError(BayesconfError, ValueError):
    """An argument, or the data, cannot be used as given."""


class UnsupportedModelError(BayesconfError):
    """The model has a feature that bayesconf cannot treat correctly."""


class NotApplicableError(BayesconfError):
    """A procedure has no valid answer for this model or these data.

    `compare` and `coverage` catch this error and show its message in the procedure's row.
    """


class NotIdentifiedError(NotApplicableError):
    """The data cannot tell some parameter values apart."""


class ImproperPosteriorError(NotApplicableError):
    """The posterior does not integrate to one."""


class ConvergenceError(NotApplicableError):
    """An optimiser or integrator did not reach an answer that can be trusted."""


class UndefinedError(BayesconfError):
    """A result does not have the quantity that was asked of it."""


class StorageError(BayesconfError, OSError):
    """A file could not be written or read."""


class WorkerLostError(BayesconfError):
    """A worker process died, most often for lack of memory."""


class BayesconfWarning(UserWarning):
    """An answer holds, with a reservation that its reader should know."""


def warn(message: str) -> None:
    """Issue a `BayesconfWarning` that points at the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, BayesconfWarning, stacklevel=level)
