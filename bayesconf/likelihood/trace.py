"""Follow the profile of one data set outwards, so that every later fit starts close by."""

import numpy as np

from bayesconf._types import Array
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.results.status import Status, is_answer

#: A signed root beyond which the confidence left over is below rounding error.
_FAR = 8.5
#: How many steps are fitted at once, unless the last raised the root by less than this.
_AHEAD, _LEVELLING = 8, 0.6


def trace(profile: Profile) -> None:
    """Set the anchors of a batch of one, refitting if the profile finds a higher maximum."""
    for _ in range(5):
        profile.anchors = None
        top = profile.fit.value[0]
        nodes = [(profile.centre, profile.fit[np.zeros(1, dtype=int)])]
        sides = [side for side in (-1, 1) if profile.peak[0] != side * np.inf]
        marches = {side: _march(profile, side, goes_round=False) for side in sides}
        steep = [s for s, own in marches.items() if own and _root(profile, own[-1][1])[0] > _FAR]
        # A curved focus, such as a ratio, can come round from a side that stays open.
        if len(steep) == 1 and not profile.problem.focus.plane:
            marches[steep[0]] = _march(profile, steep[0], goes_round=True)
        nodes += [node for own in marches.values() for node in own]
        t, found = _merge(nodes)
        _set_anchors(profile, t, found)
        t, found = _refine(profile, *_audit(profile, t, found))
        _set_anchors(profile, t, found)
        if profile.fit.value[0] <= top + 1e-5:
            return


def _merge(nodes: list[tuple[Array, Optimum]]) -> tuple[Array, Optimum]:
    t = np.concatenate([t for t, _ in nodes])
    merged = Optimum.empty(len(t), nodes[0][1].z.shape[1])
    start = 0
    for part, found in nodes:
        merged[np.arange(start, start + len(part))] = found
        start += len(part)
    t, first = np.unique(t, return_index=True)
    return t, merged[first]


def _set_anchors(profile: Profile, t: Array, found: Optimum) -> None:
    profile.anchors = (t, found.z)


def _root(profile: Profile, found: Optimum) -> Array:
    return np.asarray(np.sqrt(np.maximum(2 * (profile.fit.value[0] - found.value), 0)))


def _is_light(problem: Problem) -> bool:
    """Whether several fits at once cost little more than one."""
    return not problem.is_rugged and problem.model.cost * problem.frame.size < 2**13


def _follows(
    target: Array, found: Optimum, t: float, z: Array, slope: Array, stride: float
) -> bool:
    """Whether a fit made ahead of time is about the one that the next step would have found."""
    step = target[0] - t
    is_near = np.abs(found.z[0] - z - slope * step).max() < 0.5
    return bool(found.status[0] == Status.OK and is_near and 0.4 < abs(step) / stride < 1.5)


def _march(profile: Profile, side: int, *, goes_round: bool) -> list[tuple[Array, Optimum]]:
    """Step away from the estimate, about one unit of the signed root at a time."""
    problem, row = profile.problem, np.zeros(1, dtype=int)
    focus, is_linear = problem.focus, problem.focus.scale.is_linear
    end = profile.reach[(side + 1) // 2][0]
    last_mode = np.inf if goes_round else (side * focus.line(problem.geometry.modes)).max()
    t, z, root = profile.centre[0], profile.fit.z[0], 0.0
    slope = np.zeros_like(z)
    stride = profile.spread[0] if is_linear else min(profile.spread[0], 1.0)
    smallest, failures, rise = 1e-7 * stride, 0, 1.0
    nodes: list[tuple[Array, Optimum]] = []
    ahead: list[tuple[Array, Optimum]] = []
    while side * (end - t) > 0 and len(nodes) < 120:
        if not ahead or not _follows(*ahead[0], t, z, slope, stride):
            # Where the profile levels off, the strides grow and fits made ahead would be wasted.
            is_steady = rise > _LEVELLING and root < _FAR and not failures
            count = _AHEAD if is_steady and _is_light(problem) else 1
            targets = side * np.minimum(side * t + stride * np.arange(1, count + 1), side * end)
            starts = z + slope * (targets - t)[:, None]
            if not nodes:
                starts = profile.predicted(targets - t, np.zeros(count, dtype=int))
            fits = problem.maximize(profile.data, np.zeros(count, dtype=int), starts, targets)
            ahead = [(targets[i : i + 1], fits[[i]]) for i in range(count)]
        target, found = ahead.pop(0)
        if not is_answer(found.status)[0] or problem.is_rugged:
            others = np.concatenate([z[None], profile.alternatives(target, row)[0]])
            found.improve(row, problem.maximize_widely(profile.data, row, others, target))
        rise = abs(_root(profile, found)[0] - root)
        if not is_answer(found.status)[0]:
            failures += 1
            stride, ahead = stride / 4, []
            if stride < smallest or failures > (2 if root > _FAR else 30):
                break
            continue
        if rise > 2.5 and root < _FAR and stride > smallest:
            stride, ahead = abs(target[0] - t) / min(rise, 8), []
            continue
        nodes.append((target, found))
        slope, stride = (found.z[0] - z) / (target[0] - t), abs(target[0] - t)
        t, z, root = target[0], found.z[0], _root(profile, found)[0]
        if (root > _FAR and side * t >= last_mode) or root > (1e7 if is_linear else 1e3):
            break
        # On a logarithmic scale, a profile that has kept still over many orders has its limit.
        if not is_linear and root > 0.05 and rise < 1e-7 and stride > 2:
            break
        stride *= 4 if root > _FAR else np.clip(1 / max(rise, 1e-9), 0.5, 3 if rise > 0.02 else 6)
        stride = stride if is_linear else min(stride, 4.0)
    return nodes


def _audit(profile: Profile, t: Array, found: Optimum) -> tuple[Array, Optimum]:
    """Try other starts at a few nodes; if any does better, try them everywhere from now on."""
    problem = profile.problem
    relevant = np.flatnonzero(_root(profile, found) > 1.5)
    order = relevant[np.argsort(np.abs(_root(profile, found)[relevant] - 3))]
    for nodes in (order[: max(2, len(problem.spares) // 2)], np.arange(len(t))):
        if not len(nodes):
            break
        rows = np.zeros(len(nodes), dtype=int)
        candidates = profile.alternatives(t[nodes], rows)
        wide = problem.maximize_widely(profile.data, rows, candidates, t[nodes])
        better = is_answer(wide.status) & (wide.value > found.value[nodes] + 1e-5)
        found[nodes[better]] = wide[better]
        if not better.any():
            break
        problem.is_rugged = True
    profile.adopt(np.zeros(len(t), dtype=int), found)
    return t, found


def _refine(profile: Profile, t: Array, found: Optimum) -> tuple[Array, Optimum]:
    """Bisect wherever the profile turns, since a narrow valley may hide between two nodes."""
    for _ in range(30):
        _set_anchors(profile, t, found)
        slope, root, width = found.multiplier, _root(profile, found), np.diff(t)
        turns = slope[:-1] * slope[1:] < 0
        hidden = np.minimum(np.abs(slope[:-1]), np.abs(slope[1:])) * width
        hidden = np.maximum(hidden, 0.1 * np.maximum(np.abs(slope[:-1]), np.abs(slope[1:])) * width)
        split = turns & (hidden > 1e-4) & (np.minimum(root[:-1], root[1:]) < _FAR)
        if not split.any():
            break
        middle = (t[:-1] + width / 2)[split]
        added = profile.at(middle, np.zeros(len(middle), dtype=int))
        usable = is_answer(added.status)
        if not usable.any():
            break
        t, found = _merge([(t, found), (middle[usable], added[usable])])
    return t, found
