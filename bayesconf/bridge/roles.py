"""Which free variables are parameters and which random effects; what each Potential is."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.bambi import CENTRING
from bayesconf.bridge.graphs import Evaluator, evaluate, op_name, sources
from bayesconf.bridge.missing import imputed
from bayesconf.errors import InputError, UnsupportedModelError
from bayesconf.likelihood.problem import list_names

_SIMPLEXES = ("Dirichlet", "StickBreakingWeights")
_MOST_ROWS, _MOST_COLUMNS, _STEP = 5000, 1000, 1e-5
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

    effects: list[Variable] = []
    frontier = sources(likelihood, model.free_RVs)
    while frontier:
        centred = [
            rv
            for rv in frontier
            if rv not in effects and _has_own_parameter(model, rv, likelihood, values)
        ]
        effects += centred
        frontier = [parent for rv in centred for parent in sources(rv.owner.inputs, model.free_RVs)]
    levels = [*likelihood, *(x for rv in effects for x in rv.owner.inputs)]
    direct = [rv for rv in sources(levels, model.free_RVs) if rv not in effects]
    effects += _non_centred(model, levels, direct, values)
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


def _is_unit(rv: Variable, values: dict[Variable, Array]) -> bool:
    is_normal = distributions.family(rv) == "Normal"
    return is_normal and bool(np.all(evaluate(distributions.arguments(rv)[1:], values)[0] == 1))


def _non_centred(
    model: pm.Model,
    likelihood: Sequence[Variable],
    direct: list[Variable],
    values: dict[Variable, Array],
) -> list[Variable]:
    """Standard vectors whose size the data could not tell from a factor that multiplies them."""
    standard = [rv for rv in direct if _is_standard(model, rv, values)]
    others = [rv for rv in direct if rv not in standard]
    products = [
        x
        for x in (ancestors(likelihood, blockers=model.free_RVs) if standard else ())
        if op_name(x) in _MULTIPLYING
        and sum(bool(sources([factor], direct)) for factor in x.owner.inputs) > 1
    ]

    def is_rescaled(vectors: list[Variable]) -> bool:
        own = [x for x in products if sources([x], vectors)]
        scales = sources(own, others)
        if len(vectors) == 1 and _is_unit(vectors[0], values):
            # Loadings and difficulties are centred at zero too, but are fewer than the scores.
            factors = [v for x in own for v in x.owner.inputs if not sources([v], vectors)]
            scales += [
                rv
                for rv in sources(own, standard)
                if values[rv].size < values[vectors[0]].size
                and (sources(factors, [rv]) or not _is_unit(rv, values))
            ]
        if not scales:
            return False
        slopes = _slopes(model, likelihood, scales, values, vectors)
        return _is_spanned(slopes[:, -1:], slopes[:, :-1])

    found, alone = [], []
    for rv in standard:
        own = [x for x in products if sources([x], standard) == [rv]]
        alone += [rv] if own else []
        absorbing = [x for x in own if _absorbs(x, rv, values)]
        elsewhere = sources(likelihood, [*absorbing, *direct])
        is_absorbed = rv not in elsewhere and set(sources(absorbing, others)) - set(elsewhere)
        if is_absorbed or is_rescaled([rv]):
            found.append(rv)
    # Vectors that share a scale can only be rescaled together.
    for scale in others:
        sharing = [x for x in products if sources([x], [scale])]
        group = [rv for rv in sources(sharing, standard) if rv in alone]
        if len(group) > 1 and set(group) - set(found) and is_rescaled(group):
            found += group
    return found


def _has_own_parameter(
    model: pm.Model, rv: Variable, likelihood: Sequence[Variable], values: dict[Variable, Array]
) -> bool:
    """Whether rv's distribution can change while that of the data, given rv, does not."""
    parents = _hyperparameters(model, rv)
    if set(parents) - set(sources(likelihood, model.free_RVs)):
        return True
    if len(parents) < 2 or values[rv].size < 2:
        return False
    # A total variance and the share of it that lies between groups both reach the data.
    given, own = (_slopes(model, x, parents, values) for x in (likelihood, rv.owner.inputs))
    return len(given) > 0 and len(own) > 0 and not _is_spanned(own.T, given.T)


def _meeting_points(
    outputs: Sequence[Variable], moving: list[Variable], resting: list[Variable]
) -> list[Variable]:
    """The last values to combine moving variables. Links that follow could only saturate."""

    def moves(x: Variable) -> bool:
        return any(rv in moving for rv in sources([x], [*moving, *resting]))

    found: dict[Variable, None] = {}
    stack = list(outputs)
    while stack:
        x = stack.pop()
        if x in moving:
            found[x] = None
        elif moves(x):
            inputs = [each for each in x.owner.inputs if moves(each)]
            if len(inputs) == 1 or any(isinstance(y.type, RandomType) for y in x.owner.inputs):
                stack += inputs
            else:
                found[x] = None
    return list(found)


def _slopes(
    model: pm.Model,
    outputs: Sequence[Variable],
    parameters: list[Variable],
    values: dict[Variable, Array],
    vectors: Sequence[Variable] = (),
) -> Array:
    """Derivatives at a generic point, in rows of like size.

    There is a column for each element of the parameters, then one for the size of the vectors.
    """
    rng, point, moving = np.random.default_rng(0), dict(values), [*parameters, *vectors]
    simplexes = [rv for rv in parameters if distributions.family(rv) in _SIMPLEXES]
    for rv in model.free_RVs:
        if rv.dtype.startswith("float") and (rv in moving or not values[rv].any()):
            point[rv] = np.asarray(rng.uniform(0.3, 0.7, values[rv].shape))
    resting = [rv for rv in values if rv not in moving]
    evaluator = Evaluator(_meeting_points(outputs, moving, resting), point)

    def at(changes: dict[Variable, Array], step: float) -> Array:
        moved = point | {rv: point[rv] + step * change for rv, change in changes.items()}
        moved |= {rv: moved[rv] / moved[rv].sum(-1, keepdims=True) for rv in simplexes}
        parts = [np.ravel(x) for x in evaluator(moved)]
        kept = [x[:: len(x) // _MOST_ROWS + 1] for x in parts]
        return np.concatenate([np.zeros(0), *kept])

    directions = [
        {rv: np.eye(1, point[rv].size, i).reshape(point[rv].shape)}
        for rv in parameters
        for i in range(min(point[rv].size, _MOST_COLUMNS))
    ]
    directions += [{rv: point[rv] for rv in vectors}] if vectors else []
    try:
        with np.errstate(all="ignore"):
            slopes = np.column_stack([at(x, _STEP) - at(x, -_STEP) for x in directions]) / _STEP
            slopes /= (np.abs(slopes).max(axis=1) + 1e-3 * np.abs(at({}, 0)))[:, None]
    except (ValueError, NotImplementedError):
        return np.zeros((0, len(directions)))
    return slopes[np.isfinite(slopes).all(axis=1)]


def _is_spanned(targets: Array, columns: Array) -> bool:
    if not targets.any():
        return False
    fitted = columns @ np.linalg.lstsq(columns, targets, rcond=1e-8)[0]
    return bool(np.abs(fitted - targets).max() < 1e-6 * np.abs(targets).max())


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
