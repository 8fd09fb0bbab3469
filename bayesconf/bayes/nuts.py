"""NUTS, for posteriors that no proposal fits."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from bayesconf._types import Array, Tensor
from bayesconf.bayes.target import Target
from bayesconf.likelihood.batching import OPTIONS

CHAINS = 8
_WARMUP, _ROUND = 600, 500


@dataclass(frozen=True)
class Chains:
    #: With shape (chains, draws, coordinates).
    z: Array
    divergences: int
    gradients: int


def _log_density(parts: Any, x: Tensor) -> Tensor:
    loglik, frame, prior, data, mean, factor = parts
    z = mean + factor @ x
    value = loglik(frame.theta(z), data) + prior(z)
    return jnp.where(jnp.isnan(value), -jnp.inf, value)


@partial(jax.jit, compiler_options=OPTIONS)
def _warm_up(parts: Any, keys: Tensor, starts: Tensor) -> Any:
    import blackjax

    def chain(key: Tensor, start: Tensor) -> Any:
        adaptation = blackjax.window_adaptation(
            blackjax.nuts,
            partial(_log_density, parts),
            target_acceptance_rate=0.9,
            adaptation_info_fn=blackjax.adaptation.base.get_filter_adapt_info_fn(),
        )
        (state, tuned), _ = adaptation.run(key, start, num_steps=_WARMUP)
        return state, tuned["step_size"], tuned["inverse_mass_matrix"]

    return jax.lax.map(lambda pair: chain(*pair), (keys, starts))


@partial(jax.jit, compiler_options=OPTIONS)
def _advance(parts: Any, keys: Tensor, tuned: Any) -> Any:
    import blackjax

    def chain(key: Tensor, state: Any, step_size: Tensor, mass: Tensor) -> Any:
        kernel = blackjax.nuts(partial(_log_density, parts), step_size, mass)

        def step(state: Any, key: Tensor) -> Any:
            state, info = kernel.step(key, state)
            return state, (state.position, info.is_divergent, info.num_integration_steps)

        state, trace = jax.lax.scan(step, state, jax.random.split(key, _ROUND))
        return (state, step_size, mass), trace

    return jax.lax.map(lambda each: chain(*each), (keys, *tuned))


class Sampler:
    """Warmed-up chains for one data set, in coordinates whitened by ``mean`` and ``factor``."""

    def __init__(self, target: Target, row: int, mean: Array, factor: Array, starts: Array) -> None:
        problem = target.problem
        data = tuple(values[row] for values in target.sample.data)
        self._mean, self._factor = mean, factor
        self._parts = (
            problem.model.loglik,
            problem.frame,
            target.prior.function,
            data,
            mean,
            factor,
        )
        with jax.enable_x64(True):
            self._key = jax.random.key(int(target.sample.seeds[row]))
            whitened = np.linalg.solve(factor, (starts - mean).T).T
            self._tuned = _warm_up(self._parts, self._keys(), whitened)

    def _keys(self) -> Tensor:
        keys = jax.random.split(self._key, CHAINS + 1)
        self._key = keys[0]
        return keys[1:]

    def draw(self) -> Chains:
        """A further few hundred draws from each chain."""
        with jax.enable_x64(True):
            self._tuned, (x, diverged, steps) = _advance(self._parts, self._keys(), self._tuned)
        z = self._mean + np.asarray(x) @ self._factor.T
        return Chains(z, int(np.sum(np.asarray(diverged))), int(np.sum(np.asarray(steps))))


def split_rhat(draws: Array) -> float:
    """The rank-normalised split R-hat of draws with shape (chains, draws)."""
    halves = draws[:, : draws.shape[1] // 2 * 2].reshape(2 * len(draws), -1)
    scores = ndtri((rankdata(halves).reshape(halves.shape) - 0.375) / (halves.size + 0.25))
    within = scores.var(axis=1, ddof=1).mean()
    return float(np.sqrt(1 - 1 / halves.shape[1] + scores.mean(axis=1).var(ddof=1) / within))
