"""The PyMC model of each reference case, as a function named after it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from cases import table


def linear(data, **columns):
    """An intercept b0, and a flat coefficient for each named column."""
    return pm.Flat("b0") + sum(pm.Flat(name) * data[column] for name, column in columns.items())


def binormal(name, *columns):
    means = pt.stack([pm.Flat("mu1"), pm.Flat("mu2")])
    spreads = pt.stack([pm.HalfFlat("sd1"), pm.HalfFlat("sd2")])
    rho = pm.Uniform("rho", -1, 1)
    correlation = np.eye(2) + rho * (1 - np.eye(2))
    observed = np.column_stack(columns)
    pm.MvNormal(name, means, cov=pt.outer(spreads, spreads) * correlation, observed=observed)
    return means


def effects(spread, size, centred):
    if centred:
        return pm.Normal("u", 0, spread, shape=size)
    return spread * pm.Normal("z", 0, 1, shape=size)


def built(declare):
    def build(**options):
        with pm.Model() as model:
            declare(**options)
        return model

    return build


@built
def paper_binomial():
    data = table("binomial")
    pm.Binomial("y", data["n"], pm.Uniform("p", 0, 1), observed=data["y"])


@built
def paper_lidocaine(studies=slice(None)):
    data = {name: column[studies] for name, column in table("lidocaine").items()}
    base = pm.HalfFlat("lam", shape=len(data["y0"]))
    pm.Poisson("y0", base * data["m0"], observed=data["y0"])
    pm.Poisson("y1", base * pm.HalfFlat("gamma") * data["m1"], observed=data["y1"])


@built
def paper_animals():
    data = table("animals")
    binormal("xy", np.log(data["body"]), np.log(data["brain"]))


@built
def paper_length(y=None):
    y = table("length")["y"] if y is None else y
    mu = pm.Flat("mu", shape=len(y))
    pm.Deterministic("psi", pt.sqrt((mu**2).sum()))
    pm.Normal("y", mu, 1, observed=y)


@built
def paper_bounded_mean():
    pm.Normal("y", pm.HalfFlat("theta"), 1, observed=table("bounded_mean")["y"])


@built
def pima_logistic():
    data = table("pima")
    logit = linear(data, b_glu="glu", b_bmi="bmi", b_ped="ped", b_age="age")
    pm.Bernoulli("diabetic", logit_p=logit, observed=data["diabetic"])


@built
def doctors_poisson():
    data = table("doctors")
    age, smoking = pm.Flat("a", shape=5), pm.Flat("b")
    pm.Deterministic("rate_ratio", pt.exp(smoking))
    expected = pt.exp(age[data["age_group"]] + smoking * data["smoke"]) * data["person_years"]
    pm.Poisson("deaths", expected, observed=data["deaths"])


@built
def quine_negbin():
    data = table("quine")
    mean = pt.exp(linear(data, b_eth="non_aboriginal", b_sex="male", b_lrn="slow"))
    pm.NegativeBinomial("days", mu=mean, alpha=pm.HalfFlat("alpha"), observed=data["days"])


@built
def menarche_ld50():
    data = table("menarche")
    intercept, slope = pm.Flat("b0"), pm.Flat("b1")
    pm.Deterministic("ld50", -intercept / slope)
    pm.Binomial("y", data["n"], logit_p=intercept + slope * data["age"], observed=data["y"])


@built
def genfan_weibull_b10():
    data = table("genfan")
    k, scale = pm.HalfFlat("shape"), pm.HalfFlat("scale")
    pm.Deterministic("b10", scale * np.log(10 / 9) ** (1 / k))
    limit = np.where(data["failed"], np.inf, data["hours"])
    pm.Censored("hours", pm.Weibull.dist(k, scale), None, limit, observed=data["hours"])


def gev_logp(y, mu, sigma, xi):
    z = (y - mu) / sigma
    is_gumbel = pt.abs(xi) < 1e-8
    shape = pt.switch(is_gumbel, 1.0, xi)
    gumbel = pt.switch(is_gumbel, z - xi * z**2 / 2, pt.log1p(shape * z) / shape)
    return pt.switch(xi * z > -1, -(1 + xi) * gumbel - pt.exp(-gumbel) - pt.log(sigma), -np.inf)


def gev_draw(mu, sigma, xi, rng=None, size=None):
    return mu + sigma / xi * (rng.exponential(size=size) ** -xi - 1)


@built
def portpirie_gev():
    y = table("portpirie")["y"]
    mu, sigma = pm.Flat("mu", initval=y.mean()), pm.HalfFlat("sigma", initval=y.std())
    xi = pm.Flat("xi", initval=0.1)
    pm.Deterministic("z100", mu + sigma / xi * pt.expm1(-xi * np.log(np.log(100 / 99))))
    pm.CustomDist("y", mu, sigma, xi, logp=gev_logp, random=gev_draw, observed=y)


@built
def aircondit_gamma_shape():
    shape, rate = pm.HalfFlat("shape"), pm.HalfFlat("rate")
    pm.Deterministic("mean", shape / rate)
    pm.Gamma("y", shape, rate, observed=table("aircondit")["y"])


@built
def puromycin_nls():
    data = table("puromycin")
    curve = pm.Flat("vmax") * data["conc"] / (data["conc"] + pm.HalfFlat("k"))
    pm.Normal("rate", curve, pm.HalfFlat("sigma"), observed=data["rate"])


@built
def dyestuff_lmm(centred=True):
    data = table("dyestuff")
    mu, between, within = pm.Flat("mu"), pm.HalfFlat("sd_group"), pm.HalfFlat("sigma")
    pm.Deterministic("icc", between**2 / (between**2 + within**2))
    pm.Normal("y", mu + effects(between, 6, centred)[data["group"]], within, observed=data["y"])


@built
def cbpp_glmm(centred=True):
    data = table("cbpp")
    fixed = linear(data, b2="p2", b3="p3", b4="p4")
    herd = effects(pm.HalfFlat("sd_group"), 15, centred)[data["group"]]
    pm.Binomial("y", data["n"], logit_p=fixed + herd, observed=data["y"])


@built
def bcg_meta_tau():
    data = table("bcg")
    mu, tau = pm.Flat("mu"), pm.HalfFlat("tau")
    pm.Normal("yi", mu, pt.sqrt(tau**2 + data["vi"]), observed=data["yi"])


@built
def sleep_fieller():
    data = table("sleep")
    means = binormal("extra", data["drug1"], data["drug2"])
    pm.Deterministic("ratio", means[1] / means[0])


@built
def remission_jeffreys():
    data = table("remission")
    pm.Bernoulli("y", logit_p=linear(data, b1="x"), observed=data["y"])


@built
def endometrial_firth():
    data = table("endometrial")
    pm.Bernoulli("HG", logit_p=linear(data, b_nv="NV", b_pi="PI", b_eh="EH"), observed=data["HG"])
