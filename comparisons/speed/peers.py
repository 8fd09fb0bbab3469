"""The hand-written alternatives. Each returns a function that does one replicate's work."""

import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.special

#: Enough for about a thousand effective draws, as a replicate of a study has.
TUNE, DRAWS = 200, 1000
NUMPY = SimpleNamespace(
    exp=np.exp,
    log=np.log,
    dot=np.dot,
    gammaln=scipy.special.gammaln,
    softplus=lambda x: np.log1p(np.exp(x)),
)


def minuit(workload, y):
    from iminuit import Minuit

    fit = Minuit(lambda x: -workload.loglik(NUMPY, x, y), workload.start)
    fit.errordef, fit.strategy = Minuit.LIKELIHOOD, 0
    fit.errors = 2 / np.sqrt(len(y))
    return fit


def iminuit(workload):
    """The deviance at the truth, from a full and a constrained fit that start there."""

    def replicate(rng):
        fit = minuit(workload, workload.simulate(rng))
        full = fit.migrad().fval
        fit.fixto(0, workload.start[0])
        return 2 * (fit.migrad().fval - full)

    return replicate


def blackjax(workload):
    import blackjax
    import jax
    import jax.numpy as jnp

    from bayesconf.likelihood.special import trigamma

    jax.config.update("jax_enable_x64", True)
    m = SimpleNamespace(
        exp=jnp.exp,
        log=jnp.log,
        dot=jnp.dot,
        gammaln=jax.scipy.special.gammaln,
        softplus=jax.nn.softplus,
        sigmoid=jax.nn.sigmoid,
        trigamma=trigamma,
        half_log_det=lambda x: jnp.log(jnp.diag(jnp.linalg.cholesky(x))).sum(),
    )

    @jax.jit
    def tail(key, y):
        def density(x):
            return workload.loglik(m, x, y) + workload.log_prior(m, x)

        warmup = blackjax.window_adaptation(blackjax.nuts, density)
        (state, settings), _ = warmup.run(key, jnp.asarray(workload.start), TUNE)
        kernel = blackjax.nuts(density, **settings).step

        def step(state, key):
            state = kernel(key, state)[0]
            return state, state.position[0]

        draws = jax.lax.scan(step, state, jax.random.split(key, DRAWS))[1]
        return (draws < workload.start[0]).mean()

    return lambda rng: float(tail(jax.random.key(rng.integers(2**31)), workload.simulate(rng)))


def by_hand(workload, y, prior=1.0):
    """A PyMC model with a hand-derived prior, raised to a power, as a Potential."""
    import pymc as pm
    import pytensor.tensor as pt

    m = SimpleNamespace(
        exp=pt.exp,
        log=pt.log,
        dot=pt.dot,
        gammaln=pt.gammaln,
        softplus=pt.softplus,
        sigmoid=pt.sigmoid,
        trigamma=pt.tri_gamma,
        half_log_det=lambda x: pt.log(pt.diag(pt.linalg.cholesky(x))).sum(),
    )
    with pm.Model() as model:
        x = pm.Flat("x", shape=len(workload.start), initval=workload.start)
        density = workload.loglik(m, x, pm.Data("y", y))
        pm.Potential("density", density + prior * workload.log_prior(m, x) if prior else density)
    return model


def nutpie(workload):
    import nutpie

    model = by_hand(workload, workload.simulate(np.random.default_rng(0)))
    compiled = nutpie.compile_pymc_model(model)

    def replicate(rng):
        given = compiled.with_data(y=workload.simulate(rng))
        options = {"chains": 1, "cores": 1, "progress_bar": False, "return_raw_trace": True}
        return nutpie.sample(given, draws=DRAWS, tune=TUNE, seed=rng.integers(2**31), **options)

    return replicate


def first_answer(workload, y):
    """Three posteriors by `pm.sample` as it comes, and a MINOS interval."""
    import pymc as pm

    for power in (0.0, 1.0, 0.9):
        pm.sample(model=by_hand(workload, y, power), random_seed=1, progressbar=False)
    minuit(workload, y).migrad().minos(0, cl=0.95)


GLM = """
x <- as.matrix(read.table("design")); beta <- scan("start", quiet = TRUE); family <- {family}()
mean <- family$linkinv(x %*% beta); rest <- x[, -1]; offset <- x[, 1] * beta[1]
work <- function() {{
  y <- if (family$family == "binomial") rbinom(nrow(x), 1, mean) else rpois(nrow(x), mean)
  full <- glm.fit(x, y, start = beta, family = family)
  glm.fit(rest, y, start = full$coefficients[-1], offset = offset, family = family)$deviance
}}
"""
LME4 = """
suppressMessages(library(lme4)); d <- read.table("design"); d$y <- scan("y", quiet = TRUE)
work <- function() confint(lmer(y ~ V1 + (1 | V2), d, REML = FALSE), "V1", quiet = TRUE)
"""
TIMING = """
invisible(work()); count <- 0; start <- proc.time()
while ((proc.time() - start)[[3]] < {seconds}) {{
  for (i in 1:{step}) work()
  count <- count + {step}
}}
spent <- (proc.time() - start) / count
cat(spent[[1]] + spent[[2]], spent[[3]], sum(gc()[, 6]) / 1024)
"""


def in_r(workload, seconds):
    """CPU and wall seconds for one piece of work, and the gigabytes of R's heap."""
    script = GLM.format(family=workload.family) if workload.family else LME4
    script += TIMING.format(seconds=seconds, step=100 if workload.family else 1)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "design"), workload.design)
        np.savetxt(Path(folder, "start"), workload.start)
        np.savetxt(Path(folder, "y"), workload.simulate(np.random.default_rng(0)))
        Path(folder, "work.R").write_text(script)
        output = subprocess.run(
            ["Rscript", "work.R"], cwd=folder, stdout=subprocess.PIPE, check=True
        )
    return [float(x) for x in output.stdout.split()]
