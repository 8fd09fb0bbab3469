"""The nonparametric bootstrap as a confidence distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtri

from bayesconf._types import Array
from bayesconf.errors import InputError, NotApplicableError, warn
from bayesconf.fusion.curves import of_draws
from bayesconf.results.checks import as_seed, check_count, check_function, choose, finite_sample
from bayesconf.results.distribution import Distribution, described
from bayesconf.results.scale import Scale

MAX_RESAMPLES = 10_000_000
#: A longer sample is jackknifed in this many groups.
_GROUPS = 2000

_METHODS = {
    "bca": "Efron's bias-corrected and accelerated",
    "percentile": "The percentile",
    "basic": "The basic (reflected)",
}


def bootstrap(
    sample: Any,
    statistic: Callable[..., Any] = np.mean,
    *,
    method: str = "bca",
    resamples: int = 9999,
    paired: bool = False,
    random_seed: Any = None,
    focus: str | None = None,
) -> Distribution:
    """The bootstrap CD of a smooth statistic. SciPy draws the resamples.

    Parameters
    ----------
    sample
        Independent observations along the first axis, or a tuple of independent samples.
    statistic
        A function of one array per sample that returns a number.
    method
        ``"bca"``, whose tails are accurate to second order, ``"percentile"`` or ``"basic"``.
    paired
        Whether the samples of a tuple belong together row by row.
    """
    words = choose("method", method.lower() if isinstance(method, str) else method, _METHODS)
    is_several = isinstance(sample, tuple) and all(np.ndim(each) for each in sample)
    samples = [finite_sample(each, "sample", 2) for each in (sample if is_several else [sample])]
    if paired and len({len(each) for each in samples}) > 1:
        raise InputError(f"Paired samples must be equally long; got {[len(s) for s in samples]}.")
    if (count := check_count(resamples, "resamples", 99)) > MAX_RESAMPLES:
        raise InputError(f"resamples is {count:,}, above the limit of {MAX_RESAMPLES:,}.")
    value = np.asarray(check_function(statistic, "statistic")(*samples), dtype=float)
    if value.size != 1 or not np.isfinite(value).all():
        raise InputError(f"statistic must return one finite number; it returned {value!r:.60}.")

    def of_rows(*rows: Array) -> Any:
        chosen = rows * len(samples) if paired else rows
        return np.squeeze(statistic(*(s[r] for s, r in zip(samples, chosen, strict=True))))

    rows = [np.arange(len(each)) for each in samples[: 1 if paired else None]]
    rng, estimate = np.random.default_rng(as_seed(random_seed)), value.item()
    draws = stats.bootstrap(
        rows,
        of_rows,
        n_resamples=count,
        batch=max(1, 2**22 // sum(map(len, rows))),
        vectorized=False,
        method="percentile",
        rng=rng,
    ).bootstrap_distribution
    if failed := int((~np.isfinite(draws)).sum()):
        raise NotApplicableError(
            f"The statistic is undefined or infinite in {failed:,} of {count:,} resamples, and "
            "leaving those out would bias the answer. Use a statistic that is always finite."
        )
    diagnostics = described(f"{words} bootstrap, from {count:,} resamples.", resamples=count)
    if draws.min() < draws.max() and estimate in (draws.min(), draws.max()):
        diagnostics["warnings"].append(
            "No resample passes the estimate on one side, as happens for a maximum or at a "
            "bound. The bootstrap is not valid there."
        )
        warn(diagnostics["warnings"][-1])
    bias = acceleration = 0.0
    if method.lower() == "bca" and draws.min() < draws.max():
        bias = float(ndtri(np.mean(draws < estimate) / 2 + np.mean(draws <= estimate) / 2))
        acceleration = _acceleration(of_rows, rows, rng)
        if not np.isfinite(bias + acceleration):
            raise NotApplicableError(
                "BCa's corrections are undefined: every resample lies on one side of the estimate, "
                "or the statistic fails without one observation. Use method='percentile'."
            )
        diagnostics |= {"bias": bias, "acceleration": acceleration}

    def adjust(z: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray((z - bias) / np.maximum(1 + acceleration * (z - bias), 0) - bias)

    label = getattr(statistic, "__name__", "<lambda>").replace("<lambda>", "statistic")
    return of_draws(
        2 * estimate - draws if method.lower() == "basic" else draws,
        Scale(),
        adjust,
        focus=focus or label,
        name="bootstrap",
        method=f"{method.lower()} bootstrap",
        diagnostics=diagnostics,
    )


def _acceleration(
    of_rows: Callable[..., Any], rows: list[Array], rng: np.random.Generator
) -> float:
    """A sixth of the skewness of the statistic, from its jackknife influence values."""
    influences = []
    for i, own in enumerate(rows):
        groups = np.array_split(rng.permutation(own), min(len(own), _GROUPS))
        without = np.array([of_rows(*rows[:i], np.delete(own, g), *rows[i + 1 :]) for g in groups])
        influences.append((without.mean() - without) * (1 - 1 / len(groups)))
    values = np.concatenate(influences)
    return float((values**3).sum() / (6 * (values**2).sum() ** 1.5)) if values.any() else 0.0
