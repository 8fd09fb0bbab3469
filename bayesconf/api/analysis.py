"""The calls that analyse the observed data."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from bayesconf.api.resolve import (
    DEFAULT_METHODS,
    DEFAULT_PRIORS,
    as_method,
    as_prior,
    as_procedures,
    observed_sample,
    read_model,
)
from bayesconf.bayes import posterior as bayes
from bayesconf.errors import NotApplicableError
from bayesconf.foci.base import Special
from bayesconf.foci.pair import Pair
from bayesconf.likelihood.sample import Sample
from bayesconf.methods import Method
from bayesconf.methods import analysis as frequentist
from bayesconf.priors import Prior
from bayesconf.results.comparison import Comparison
from bayesconf.results.distribution import Distribution, Posterior
from bayesconf.results.region import Regions
from bayesconf.results.versions import versions
from bayesconf.study.fingerprint import plain


def confidence(
    focus: Any,
    *,
    method: str | Method = "auto",
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Distribution:
    """The confidence distribution of a focus parameter.

    Parameters
    ----------
    focus
        The name of a variable or Deterministic, an element such as ``"beta[1]"`` or
        ``"beta[dose]"``, a scalar PyTensor expression in the model's variables, or a function
        of the model that returns one. It may also be a discrete parameter, a `NewObservation`,
        or a pair of foci, which gives a `Region`.
    method
        A name, or an object from `bayesconf.methods`.
    model
        A PyMC or Bambi model, by default that of the enclosing ``with`` block. Its priors give
        only the supports.
    random
        The names of the random effects, or ``()`` for none. By default they are recognised.
    potentials
        ``{name: "likelihood" | "prior"}`` for every Potential.
    censoring
        How the units of a ``pm.Censored`` come to be censored: ``"independent"``, ``"type II"``,
        ``"fixed"`` for the declared bounds, or each unit's censoring time; or a dict of those by
        variable. By default bounds that were built from the data are taken as ``"independent"``.
    random_seed
        An integer or a NumPy Generator.
    progressbar
        Whether long work shows its progress.
    """
    chosen = as_method(method)
    sample = observed_sample(
        read_model(model, focus, random, potentials, censoring), random_seed, progressbar
    )
    return analyse(chosen, sample)


def posterior(
    focus: Any,
    *,
    prior: str | Prior = "reference",
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Posterior:
    """The posterior of a focus parameter, with probabilities within 0.002.

    ``prior`` is a name, or an object from `bayesconf.priors`. An improper posterior is refused.
    The other arguments are those of `confidence`.
    """
    chosen = as_prior(prior)
    sample = observed_sample(
        read_model(model, focus, random, potentials, censoring), random_seed, progressbar
    )
    return cast(Posterior, analyse(chosen, sample))


def compare(
    focus: Any,
    *,
    priors: Iterable[str | Prior] = DEFAULT_PRIORS,
    methods: Iterable[str | Method] = DEFAULT_METHODS,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Comparison:
    """Posteriors and confidence distributions for one focus, side by side.

    A procedure that does not apply keeps its row, with the reason in place of numbers. The other
    arguments are those of `confidence`.
    """
    chosen_priors, chosen_methods = as_procedures(priors, methods)
    sample = observed_sample(
        read_model(model, focus, random, potentials, censoring), random_seed, progressbar
    )
    return analyse_each([*chosen_priors, *chosen_methods], sample)


def analyse(procedure: Prior | Method, sample: Sample) -> Distribution:
    """One procedure's answer, with a record of the model and of how to repeat it."""
    found: Distribution
    if isinstance(sample.problem.model, Special):
        found = sample.problem.model.analyse(procedure, sample)
    elif isinstance(procedure, Prior):
        found = bayes.analyse(procedure, sample)
    else:
        found = frequentist.analyse(procedure, sample)
    found.diagnostics["model"] = sample.problem.model.description
    found.provenance = _provenance([procedure], sample)
    return found


def analyse_each(procedures: Sequence[Prior | Method], sample: Sample) -> Comparison:
    outcomes: dict[str, Distribution | NotApplicableError] = {}
    for procedure in procedures:
        try:
            outcomes[procedure.name] = analyse(procedure, sample)
        except NotApplicableError as error:
            outcomes[procedure.name] = error
    kind = Regions if isinstance(sample.problem.model, Pair) else Comparison
    return kind(sample.problem.model.focus_name, outcomes, _provenance(procedures, sample))


def _provenance(procedures: Sequence[Prior | Method], sample: Sample) -> dict[str, Any]:
    model = sample.problem.model
    sizes = {name: x.size for name, x in zip(model.observed_names, model.data, strict=False)}
    settings = {"procedures": plain(procedures), "observations": sizes}
    return {"versions": versions(), "seed": int(sample.seeds[0]), "settings": settings}
