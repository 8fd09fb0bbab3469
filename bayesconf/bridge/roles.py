"""Which free variables are parameters and which random effects; what each Potential is."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.bambi import CENTRING
from bayesconf.bridge.graphs import REARRANGING, evaluate, op_name, sources
from bayesconf.bridge.missing import imputed
from bayesconf.errors import InputError, UnsupportedModelError
from bayesconf.likelihood.problem import list_names

_REARRANGING = (*REARRANGING, "Cast", "Neg")
_MULTIPLYING = ("Mul", "Dot", "Blockwise", "TrueDiv")


def split_potentials(
    model: pm.Model, roles: Mapping[str, str] | None
) -> tuple[list[Variable], list[Variable]]:
    """The Potentials that belong to the likelihood, and those that belong to the prior."""
    if roles is not None and not isinstance(roles, Mapping):
        raise InputError(f"potentials must be a dict of name: role; got {roles!r}.")
    names = [potential.name for potential in model.potentials]
    roles = dict(roles or {}) | ({CENTRING: "prior"} if CENTRING in names else {})
    for name, role in roles.items():
        if name not in names:
            known = f"its Potentials are {list_names(names)}" if names else "it has none"
            raise InputError(f"The model has no Potential named {name!r}; {known}.")
        if role not in ("likelihood", "prior"):
            raise InputError(
                f"The role of the Potential {name!r} must be 'likelihood' or 'prior'; got {role!r}."
            )
    if unknown := [name for name in names if name not in roles]:
        raise InputError(
            f"The Potential {list_names(unknown)} could be part of the likelihood or of the "
            f"prior. Say which, with potentials={{{unknown[0]!r}: 'likelihood'}} or 'prior'."
        )
    return (
        [potential for potential in model.potentials if roles[potential.name] == "likelihood"],
        [potential for potential in model.potentials if roles[potential.name] == "prior"],
    )


def random_effects(
    model: pm.Model,
    likelihood: Sequence[Variable],
    values: dict[Variable, Array],
    named: Sequence[str] | str | None,
) -> list[Variable]:
    """The variables that the user named, or else those through which alone another acts."""
    free = {rv.name: rv for rv in model.free_RVs}
    if named is not None:
        named = [named] if isinstance(named, str) else list(named)
        if unknown := [name for name in named if name not in free]:
            raise InputError(
                f"random= names {list_names(unknown)}, but the model's free variables are "
                f"{list_names(list(free), most=20)}."
            )
        return [rv for name, rv in free.items() if name in named]

    direct = sources(likelihood, model.free_RVs)
    effects: list[Variable] = []
    frontier = direct
    while frontier:
        centred = [
            rv
            for rv in frontier
            if rv not in effects
            and any(parent not in direct for parent in _hyperparameters(model, rv))
        ]
        effects += centred
        frontier = [parent for rv in centred for parent in sources(rv.owner.inputs, model.free_RVs)]
    effects += _non_centred(model, likelihood, [rv for rv in direct if rv not in effects], values)
    for rv in effects:
        if values[rv].size == 1 and rv not in imputed(model):
            raise InputError(
                f"{rv.name!r} is a single value with a free hyperparameter, so it could be a "
                f"parameter or a random effect. Say which, with random=() or random=[{rv.name!r}]."
            )
    return [rv for rv in model.free_RVs if rv in effects]


def _hyperparameters(model: pm.Model, rv: Variable) -> list[Variable]:
    return sources(rv.owner.inputs, model.free_RVs)


def _is_standard(model: pm.Model, rv: Variable, values: dict[Variable, Array]) -> bool:
    """Whether a variable is a vector with a fixed, proper prior centred at zero."""
    if values[rv].size < 2 or _hyperparameters(model, rv):
        return False
    name = distributions.family(rv)
    location = {"Normal": 0, "MvNormal": 0, "Laplace": 0, "Logistic": 0, "StudentT": 1}.get(name)
    if location is None:
        return name == "ZeroSumNormal"
    return not np.any(evaluate([distributions.arguments(rv)[location]], values)[0])


def _non_centred(
    model: pm.Model,
    likelihood: Sequence[Variable],
    direct: list[Variable],
    values: dict[Variable, Array],
) -> list[Variable]:
    """Standard vectors that reach the data only as multiples of a scale that does nothing else."""
    standard = [rv for rv in direct if _is_standard(model, rv, values)]
    others = [rv for rv in direct if rv not in standard]
    products: dict[Variable, list[Variable]] = {rv: [] for rv in standard}
    for variable in ancestors(likelihood, blockers=model.free_RVs) if standard else ():
        if op_name(variable) in _MULTIPLYING:
            factors = [v for v in variable.owner.inputs if sources([v], direct)]
            for rv in standard:
                rest = [v for v in factors if not _is_multiple(v, rv, direct)]
                scaled = len(rest) == len(factors) - 1 and rest
                absorbed = scaled and not sources(rest, standard) and _absorbs(variable, rv, values)
                if absorbed or (
                    scaled and all(_is_scale(v, others, standard, values) for v in rest)
                ):
                    products[rv].append(variable)
    every = [product for group in products.values() for product in group]
    elsewhere = sources(likelihood, [*every, *direct])
    return [
        rv
        for rv, group in products.items()
        if group
        and rv not in elsewhere
        and any(scale not in elsewhere for scale in sources(group, others))
    ]


def _is_multiple(variable: Variable, rv: Variable, free: list[Variable]) -> bool:
    """Whether a variable is linear in ``rv``, with coefficients that are data."""
    if variable is rv:
        return True
    name = op_name(variable)
    if (
        not (name in _REARRANGING or name in _MULTIPLYING or "Subtensor" in name)
        or not variable.ndim
    ):
        return False
    moving = [v for v in variable.owner.inputs if sources([v], free)]
    return len(moving) == 1 and _is_multiple(moving[0], rv, free)


def _is_scale(
    variable: Variable,
    others: list[Variable],
    standard: list[Variable],
    values: dict[Variable, Array],
) -> bool:
    """Whether a variable is a function of parameters alone, at most multiplied by data."""
    if sources([variable], standard):
        return False
    if variable in others or not sources([variable], others):
        return True
    name = op_name(variable)
    if name in _REARRANGING or name == "Mul":
        return all(_is_scale(v, others, standard, values) for v in variable.owner.inputs)
    size = sum(values[rv].size for rv in sources([variable], others))
    indexed = "Subtensor" in name and variable.owner.inputs[0] in others
    return indexed or evaluate([variable], values)[0].size <= max(size**2, 1)


def _absorbs(product: Variable, rv: Variable, values: dict[Variable, Array]) -> bool:
    """Whether a product has one element for each of rv's, which can then undo any other factor.

    That is how a Gaussian process or a spline is scaled.
    """
    plain = any(
        x is rv or (op_name(x) == "DimShuffle" and x.owner.inputs[0] is rv)
        for x in product.owner.inputs
    )
    return plain and evaluate([product], values)[0].size == values[rv].size


def refuse_minibatches(model: pm.Model) -> None:
    for rv in model.observed_RVs:
        graph = ancestors([rv, model.rvs_to_values[rv]])
        if any(op_name(variable).startswith("Minibatch") for variable in graph):
            raise UnsupportedModelError(
                f"The observed variable {rv.name!r} uses minibatches or total_size, which rescale "
                "the likelihood. Give it the whole data set."
            )
