"""Observed variables with missing values, which PyMC splits into two variables."""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate
from bayesconf.errors import UnsupportedModelError


def imputed(model: pm.Model) -> list[Variable]:
    """The free variables that stand for missing values."""
    observed = {rv.name.removesuffix("_observed") for rv in model.observed_RVs}
    return [
        rv
        for rv in model.free_RVs
        if rv.name.endswith("_unobserved") and rv.name.removesuffix("_unobserved") in observed
    ]


def is_partial(rv: Variable) -> bool:
    return distributions.family(rv) == "PartialObserved"


def is_tied(rv: Variable) -> bool:
    """Whether this is part of a vector whose other part cannot simply be left out."""
    return is_partial(rv) and bool(rv.owner.op.ndim_supp)


def mask_of(rv: Variable) -> Array:
    return np.asarray(evaluate([rv.owner.inputs[1]])[0])


def own_part(rv: Variable, whole: Variable) -> Variable:
    """The distribution of the observed, or of the missing, elements of independent data."""
    kept = mask_of(rv) if rv.index else ~mask_of(rv)

    def pick(x: Variable) -> Variable:
        pairs = zip(np.nonzero(kept), x.type.broadcastable, strict=False)
        return x[tuple(np.zeros(1, dtype=int) if is_common else i for i, is_common in pairs)]

    try:
        return distributions.remade(whole, pick, (int(kept.sum()),), kept.ndim)
    except NotImplementedError:
        raise UnsupportedModelError(
            f"{rv.name!r} has missing values in a distribution that cannot be split. Leave those "
            "rows out of its data and covariates."
        ) from None
