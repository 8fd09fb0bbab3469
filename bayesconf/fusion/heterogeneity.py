"""Random-effects fusion: the sources' parameters are drawn from Normal(mu, tau^2) on the line.

Everything rests on

    Q(mu, tau) = sum over j of the least z_j(t)^2 + (t - mu)^2 / tau^2,

where z_j is source j's normal score. For normal sources this is Cochran's weighted sum of squares,
and its minimum over mu is exactly chi-square on k - 1 degrees of freedom. For other sources that
holds approximately, and no standard error is needed.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.special import log_ndtr, logsumexp, ndtr

from bayesconf._types import Array
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.fusion import common
from bayesconf.fusion.columns import SCALES
from bayesconf.fusion.laws import Law, Tilted, line_units
from bayesconf.fusion.panel import Combined, Panel
from bayesconf.fusion.tails import chi2_score, student_score
from bayesconf.results.counts import score_from_tails
from bayesconf.results.roots import solve_outwards

MEAN_METHODS = {
    "mixture": "the normal CD for a known spread, averaged over the Q-profile CD of the spread",
    "hksj": "Hartung, Knapp, Sidik and Jonkman's t ratio, at the Paule-Mandel spread",
    "modified-hksj": "Hartung, Knapp, Sidik and Jonkman's t ratio, with a scale of at least one",
    "dl": "DerSimonian and Laird's normal approximation, which takes the spread as known",
}


@dataclass(frozen=True)
class _Fit:
    q: Array
    mu: Array
    variance: Array
    slopes: Array


def _step(z: Array, slopes: Array, u: Array, tau: Array) -> tuple[Array, ...]:
    """The Gauss-Newton changes in mu and in the standardised effects u, and the variance of mu."""
    at_mean, weights = z - slopes * tau * u, 1 / (1 + (tau * slopes) ** 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = 1 / (weights * slopes**2).sum(axis=1)
        shift = -(weights * slopes * at_mean).sum(axis=1) * variance
    return shift, -tau * slopes * weights * (at_mean + slopes * shift[:, None]) - u, variance


def _mid_p(law: Law) -> Law:
    """A conservative score is flat around the estimate, and would give its source no weight."""
    return replace(law, is_conservative=False) if isinstance(law, Tilted) else law


class Heterogeneity:
    """The fusions of one panel. A data set whose mean is not finite scores NaN."""

    def __init__(self, panel: Panel) -> None:
        shared = panel.shared().scale
        self.scale = shared if shared and shared in SCALES.values() else SCALES["linear"]
        if any(g.law.scale.is_linear for g in panel.groups) and not self.scale.is_linear:
            raise InputError(
                "Some sources range over the whole line and others do not, so it is unclear on "
                "which scale the effects are normal. Make them all with the same scale=."
            )
        groups = [replace(group, law=_mid_p(group.law)) for group in panel.groups]
        self.panel, self.rows = replace(panel, groups=groups, scale=self.scale), panel.rows
        count = panel.is_informative.sum(axis=1)
        self.df = np.maximum(count - 1.0, 1)
        self._optimum = common.optimum(self.panel)
        self.is_defined = (count > 1) & np.isfinite(self._optimum.peak)
        if not self.is_defined.any():
            raise NotApplicableError(
                "Random effects need at least two informative sources, whose estimates are not "
                "all at the same end of their range. Use fuse for a common parameter."
            )

    def fit(self, tau: Array, rows: Array) -> _Fit:
        """Minimise over each source's parameter, and over the mean."""
        panel, tau = self.panel, tau[:, None]
        centre, spread = (guide[rows] for guide in panel.guides)
        mean, slopes = panel.pooled[0][rows], panel.is_informative[rows] / spread
        shift, u, variance = _step((mean[:, None] - centre) * slopes, slopes, 0 * centre, tau)
        if panel.is_normal:
            q = (panel.scores((mean + shift)[:, None] + tau * u, rows) ** 2 + u**2).sum(axis=1)
            return _Fit(np.where(self.is_defined[rows], q, np.nan), mean + shift, variance, slopes)
        best = self._descend(mean + shift, u, tau, rows)
        # A heavy-tailed source may do better to give up its own estimate for that of the rest.
        for start in self._rivals:
            if not len(some := np.flatnonzero(~np.isnan(start[rows]))):
                continue
            other = self._descend(start[rows[some]], 0 * u[some], tau[some], rows[some])
            is_better = (other.q < best.q[some] - 1e-9) | np.isnan(best.q[some])
            for name, values in vars(other).items():
                getattr(best, name)[some[is_better]] = values[is_better]
        return best

    def _local(self, t: Array, z: Array, rows: Array) -> tuple[Array, Array]:
        """The slopes of the scores z at t, and the curvature of z^2 as a share of 2 slope^2."""
        h = 1e-4 * self.panel.guides[1][rows] * np.minimum(1 + z**2, 30)
        up, down = self.panel.scores(t + h, rows), self.panel.scores(t - h, rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = 1 + 4 * z * (up + down - 2 * z) / (up - down) ** 2
            return (up - down) / (2 * h), np.nan_to_num(shares, nan=1.0)

    @cached_property
    def _rivals(self) -> Array:
        """Further starts for the mean, one row each; NaN for a data set that needs none."""
        rows = np.flatnonzero(self.is_defined)
        t = self._optimum.peak[rows, None] + np.zeros(len(self.panel.names))
        z = self.panel.scores(t, rows)
        is_concave = ((self._local(t, z, rows)[1] < 0) & (np.abs(z) > 1)).any(axis=1)
        starts = np.full((self._optimum.modes.shape[1], len(self.rows)), np.nan)
        starts[:, rows[is_concave]] = self._optimum.modes[rows[is_concave]].T
        return np.asarray(starts[~np.isnan(starts).all(axis=1)])

    def _descend(self, mean: Array, u: Array, tau: Array, rows: Array) -> _Fit:
        """Newton's method, with each curvature kept positive."""
        z = self.panel.scores(mean[:, None] + tau * u, rows)
        q, length = (z**2 + u**2).sum(axis=1), np.ones(len(rows))
        slopes = self.panel.is_informative[rows] / self.panel.guides[1][rows]
        live = np.flatnonzero(self.is_defined[rows] & np.isfinite(q))
        for _ in range(1000):
            if not len(live):
                break
            t = mean[live, None] + tau[live] * u[live]
            slopes[live], shares = self._local(t, z[live], rows[live])
            ratio = np.sqrt(np.clip(shares, 0.02, 50))
            shift, move, _ = _step(z[live] / ratio, slopes[live] * ratio, u[live], tau[live])
            new_mean, new_u = mean[live] + length[live] * shift, u[live] + length[live, None] * move
            new_z = self.panel.scores(new_mean[:, None] + tau[live] * new_u, rows[live])
            fall = q[live] - (new_z**2 + new_u**2).sum(axis=1)
            is_lower = fall > 0
            for old, new in ((mean, new_mean), (u, new_u), (z, new_z), (q, q[live] - fall)):
                old[live[is_lower]] = new[is_lower]
            length[live] = np.where(is_lower, np.minimum(1.5 * length[live], 1), length[live] / 3)
            live = live[~(np.abs(fall) < 1e-11 * q[live]) & (length[live] > 1e-6)]
        q[live[q[live] > 1e-9]] = np.nan
        variance = _step(z, slopes, u, tau)[2]
        return _Fit(np.where(self.is_defined[rows], q, np.nan), mean, variance, slopes)

    @cached_property
    def _common(self) -> _Fit:
        return self.fit(np.zeros(len(self.rows)), self.rows)

    @cached_property
    def _typical(self) -> Array:
        """The logarithm of a spread that would be visible in these sources."""
        centre, spread = self.panel.guides
        return np.asarray(np.log(np.hypot(np.median(spread, axis=1), centre.std(axis=1))))

    def _tau_at(self, q: Array, rows: Array) -> Array:
        """The spread at which Q falls to the given values, or zero if it starts below them."""
        tau, some = np.zeros(len(rows)), self._common.q[rows] > q
        top, rows = np.minimum(self._common.q, 1e300), rows[some]
        reach = self._typical[rows] - 20, self._typical[rows] + 25

        def odds(q: Array, rows: Array) -> Array:
            """For normal sources with one standard error, this is log(tau / se)."""
            return np.asarray(np.log(np.maximum(top[rows] - q, 1e-300)) - np.log(q + 1e-300)) / 2

        found = solve_outwards(
            lambda t, rows: odds(self.fit(np.exp(t), rows).q, rows),
            rows,
            odds(q[some], rows),
            np.log(np.median(self.panel.guides[1], axis=1))[rows],
            np.ones(len(rows)),
            reach,
        )
        tau[some] = np.exp(np.clip(found, *reach))
        return tau

    @cached_property
    def _paule_mandel(self) -> Array:
        return self._tau_at(self.df, self.rows)

    @cached_property
    def _dersimonian_laird(self) -> Array:
        weights = self._common.slopes**2
        with np.errstate(invalid="ignore", divide="ignore"):
            factor = weights.sum(axis=1) - (weights**2).sum(axis=1) / weights.sum(axis=1)
            return np.asarray(np.sqrt(np.maximum(self._common.q - self.df, 0) / factor))

    def _derivation(self, words: str) -> str:
        return f"Random effects over {len(self.panel.names)} sources: {words}."

    def _facts(self, tau: Array) -> dict[str, float]:
        q, df = float(self._common.q[0]), float(self.df[0])
        share = 1 - df / q if q > df else 0.0
        return {"tau": float(tau[0]) / line_units(self.scale), "Q": q, "df": df, "I2": share}

    def mean(self, method: str) -> Combined:
        if method == "mixture":
            return self.mixture(is_new=False)
        tau = self._dersimonian_laird if method == "dl" else self._paule_mandel
        best = self.fit(tau, self.rows)
        df = self.df + (np.inf if method == "dl" else 0)
        factor = (
            np.where(best.q > 1e-12, best.q / self.df, np.nan) if method == "hksj" else 1 + 0 * tau
        )
        spread = np.where(np.isnan(best.q), np.nan, np.sqrt(best.variance * factor))

        def score(t: Array, rows: Array) -> Array:
            return student_score((t - best.mu[rows]) / spread[rows], df[rows])

        if np.isnan(factor).all():
            raise NotApplicableError(
                "The sources' estimates are identical, which leaves method='hksj' no scale. Use "
                "method='mixture'."
            )
        derivation = self._derivation(MEAN_METHODS[method])
        found = Combined(score, self.scale, best.mu, spread, method, derivation, best.mu)
        found.facts = self._facts(tau) | {"se": float(spread[0]) / line_units(self.scale)}
        if factor[0] ** 0.5 * stats.t.ppf(0.975, df[0]) < 1.959:
            found.warnings.append(
                "The sources agree so closely that the 95% interval is narrower than if they "
                "shared one parameter. method='mixture' never is."
            )
        return found

    def spread(self) -> Combined:
        unit = line_units(self.scale)

        def score(t: Array, rows: Array) -> Array:
            q = self.fit(unit * np.exp(np.minimum(t, 200)), rows).q
            # Identical estimates give Q = 0; a finite score there keeps the atom at zero.
            return -chi2_score(np.maximum(q, 1e-30), self.df[rows]).clip(
                np.where(self._common.q[rows] < 1e-9, -8.0, -np.inf)
            )

        derivation = self._derivation(
            "the Q-profile, which refers the weighted sum of squares to the chi-square distribution"
        )
        guides = self._typical, 1 / np.sqrt(self.df)
        facts = self._facts(self._paule_mandel)
        return Combined(score, SCALES["log"], *guides, "q-profile", derivation, facts=facts)

    def mixture(self, *, is_new: bool) -> Combined:
        """Average the normal answer for a known spread over the spread's CD.

        It is for the mean, or for a new source's parameter. With negligible standard errors these
        are Student's exact intervals.
        """
        atom = -chi2_score(self._common.q, self.df)[:, None]
        nodes, weights = np.polynomial.legendre.leggauss(64)
        start, stop = np.clip(atom, -6, 5.4), 5.5
        z = start + (stop - start) * (nodes + 1) / 2
        masses = np.hstack([ndtr(start), stats.norm.pdf(z) * weights * (stop - start) / 2])
        masses /= masses.sum(axis=1, keepdims=True)
        q = np.hstack([np.full_like(atom, np.inf), stats.chi2.ppf(ndtr(-z), self.df[:, None])])
        each = np.repeat(self.rows, q.shape[1])
        tau = self._tau_at(q.ravel(), each)
        fits = self.fit(tau, each)
        means, spreads = (
            fits.mu.reshape(q.shape),
            np.sqrt(fits.variance + is_new * tau**2).reshape(q.shape),
        )

        def score(t: Array, rows: Array) -> Array:
            ratio = (t[:, None] - means[rows]) / spreads[rows]
            tails = (logsumexp(log_ndtr(s * ratio) + np.log(masses[rows]), axis=1) for s in (1, -1))
            return score_from_tails(*tails)

        derivation = self._derivation(MEAN_METHODS["mixture"])
        guides = (masses * means).sum(axis=1), np.exp((masses * np.log(spreads)).sum(axis=1))
        facts = self._facts(self._paule_mandel)
        return Combined(score, self.scale, *guides, "mixture", derivation, facts=facts)
