"""Models built by Bambi, which centres the predictors and so moves the intercept."""

import copy
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable

from bayesconf.bridge.graphs import leaves, sources
from bayesconf.errors import InputError

#: A Potential that moves an intercept's declared prior to where Bambi means it.
CENTRING = "bambi centring"


def is_bambi(model: Any) -> bool:
    return any(kind.__module__ == "bambi.models" for kind in type(model).__mro__)


def from_bambi(model: Any) -> pm.Model:
    """A PyMC model of our own, in which each intercept is the usual one."""
    # Building writes into the terms, which the user's model must not feel.
    components = (
        getattr(model, "conditional_parameters", None) or model.distributional_components
    ).values()
    terms = [term for part in components for term in part.hsgp_terms.values()]
    states = [dict(vars(term)) for term in terms]
    plain = copy.copy(model)
    plain.center_predictors = False
    with pm.Model(model=None):
        plain.build()
    for term, state in zip(terms, states, strict=True):
        vars(term).update(state)
    built, changes = plain.backend.model, []
    for part in components:
        if model.center_predictors and part.intercept_term and part.common_terms:
            intercept = built[part.intercept_term.alias or part.intercept_term.name]
            shift = sum(_mean_effect(built, term) for term in part.common_terms.values())
            centred, plain_density = (
                pm.logp(intercept, x, warn_rvs=False) for x in (intercept + shift, intercept)
            )
            changes.append((centred - plain_density).sum())
    if changes:
        pm.Potential(CENTRING, pt.add(*changes, 0.0), model=built)
    return built


def _mean_effect(built: pm.Model, term: Any) -> Variable:
    coefficients, means = built[term.alias or term.name], np.atleast_1d(np.mean(term.data, axis=0))
    return coefficients * means.item() if means.size == 1 else means @ coefficients


def centred_intercepts(model: pm.Model) -> list[Variable]:
    """In the PyMC model behind a Bambi one, the intercepts that are for centred predictors."""
    if "__obs__" not in model.coords or CENTRING in model.named_vars:
        return []
    matrices = [x.data for x in leaves(model.observed_RVs) if isinstance(x, Constant)]
    matrices = [x for x in matrices if np.ndim(x) == 2 and len(x) == len(model.coords["__obs__"])]
    if not any((np.abs(x.mean(0)) < 1e-9 * x.std(0)).all() for x in matrices):
        return []
    return [rv for rv in model.free_RVs if rv.name.endswith("Intercept") and "|" not in rv.name]


def refuse_centred(intercepts: list[Variable], focus: Variable) -> None:
    if used := sources([focus], intercepts):
        raise InputError(
            f"In the PyMC model that Bambi builds, {used[0].name!r} is the intercept for centred "
            "predictors, not the usual one. Pass the Bambi model itself as model=."
        )
