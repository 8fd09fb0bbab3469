"""Starting points, for models whose declared priors say nothing about scale."""

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.errors import InputError
from bayesconf.likelihood.fit import loglik
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.model import Model


def start_count(model: Model) -> int:
    """As many starts as cost about the same as one, and never fewer than three."""
    size = model.space.size
    return int(np.clip(2**18 // ((model.cost + size) * size), 3, 32))


def mutate(frame: Frame, parents: Array, data: Data, rng: np.random.Generator) -> Array:
    """Give some variables of each parent a value suggested by the data, or a random nudge."""
    locations, log_scales = [0.0], [0.0]
    for observed in data:
        y = observed[np.isfinite(observed)].astype(float)
        if not y.size:
            continue
        sizes = np.array([y.std(), np.abs(y).mean(), np.abs(y).max() * 1.5])
        logs = np.log(sizes[sizes > 0])
        beyond = np.array([y.min() - y.std(), y.max() + y.std()])
        locations += [*np.quantile(y, np.linspace(0, 1, 11)), y.mean(), *beyond, *logs[:2]]
        log_scales += [*logs, *-logs, *(2 * logs[:1]), *(-2 * logs[:1])]
    space = frame.space
    count, variables = len(parents), len(space.parameters)
    # Half of the children treat each vector as a whole, half element by element.
    whole = rng.random((count, 1)) < 0.5

    def draw() -> Array:
        shared = rng.random((count, variables))[:, space.owners]
        return np.where(whole, shared, rng.random((count, space.size)))

    def pick(pool: list[float]) -> Array:
        return np.asarray(np.array(pool)[(draw() * len(pool)).astype(int)])

    suggested = np.where(space.is_curved, pick(log_scales), pick(locations))
    nudge = rng.standard_normal(parents.shape) * 10 ** rng.uniform(-1, 0.5, (count, 1))
    nudged = frame.unconstrained(parents + nudge)
    choice, share = draw(), min(0.5, 1.5 / variables)
    children = np.where(
        choice < share,
        suggested,
        np.where(choice < 2 * share, nudged, frame.unconstrained(parents)),
    )
    return frame.coordinates(children)


def search(model: Model, frame: Frame, data: Data, rng: np.random.Generator) -> Array:
    """Promising and varied starts in z, from a short evolutionary search."""
    wanted = start_count(model)
    brood = int(np.clip(2**22 // model.cost, 32, 256))
    points = np.stack([np.zeros(frame.size), frame.coordinates(np.zeros(frame.space.size))])
    values = loglik(model, frame, points, data)
    for generation in range(24):
        possible = np.flatnonzero(np.isfinite(values))
        if generation >= 3 and len(possible) >= min(wanted, 24 - generation):
            break
        elite = possible[np.argsort(-values[possible])[:4]]
        pool = elite if len(elite) else np.arange(len(points))
        children = mutate(frame, points[rng.choice(pool, brood)], data, rng)
        points = np.concatenate([points, children])
        values = np.concatenate([values, loglik(model, frame, children, data)])
    possible = np.flatnonzero(np.isfinite(values))
    if not len(possible):
        raise InputError(model.explain_impossible(frame.theta(points[0], np)))
    ranked = possible[np.argsort(-values[possible])]
    spread = ranked[np.linspace(0, 0.7 * (len(ranked) - 1), wanted).astype(int)]
    chosen = dict.fromkeys([ranked[0], *possible[possible < 2], *spread])
    return np.asarray(points[list(chosen)[:wanted]])


def scatter(count: int, size: int, rng: np.random.Generator) -> Array:
    """Offsets of two to twenty standard errors, in opposite pairs."""
    half = (count + 1) // 2
    directions = rng.standard_normal((half, size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = directions * np.geomspace(2, 20, half)[:, None]
    return np.stack([offsets, -offsets], axis=1).reshape(-1, size)[:count]
