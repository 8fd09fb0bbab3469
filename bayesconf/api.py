"""The calls that take a model. They check their arguments, resolve names and call below."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from bayesconf import methods as builtin_methods
from bayesconf import priors as builtin_priors
from bayesconf._types import Array
from bayesconf.bayes import posterior as bayes
from bayesconf.bayes.replicates import Bayes
from bayesconf.bridge.model import GraphModel, context_model
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood.fit import escape_path
from bayesconf.likelihood.problem import Problem, list_names
from bayesconf.likelihood.sample import Sample
from bayesconf.methods import Method
from bayesconf.methods import analysis as frequentist
from bayesconf.priors import Prior
from bayesconf.priors.view import DerivedPrior
from bayesconf.results.checks import as_seed, check_count, check_level
from bayesconf.results.comparison import Comparison
from bayesconf.results.distribution import Distribution, Posterior
from bayesconf.results.status import Status
from bayesconf.results.study import Study
from bayesconf.study.run import run_study

T = TypeVar("T", Method, Prior)

DEFAULT_PRIORS = ("flat", "jeffreys")
DEFAULT_METHODS = ("auto",)
MAX_REPLICATES = 100_000_000


def _resolve(given: Any, kind: type[T], known: Mapping[str, T]) -> T:
    if isinstance(given, kind):
        return given
    if isinstance(given, str) and given in known:
        return known[given]
    word = kind.__name__.lower()
    close = difflib.get_close_matches(str(given).lower(), list(known), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(
        f"{given!r} is not a {word}.{hint} Use {list_names(list(known), most=20)}, or an object "
        f"from bayesconf.{word}s."
    )


def _method(given: Any) -> Method:
    return _resolve(given, Method, builtin_methods.BY_NAME)  # type: ignore[type-abstract]


def _prior(given: Any) -> Prior:
    return _resolve(given, Prior, builtin_priors.BY_NAME)  # type: ignore[type-abstract]


def _procedures(priors: Any, methods: Any) -> tuple[list[Prior], list[Method]]:
    def several(given: Any) -> list[Any]:
        is_many = isinstance(given, Iterable) and not isinstance(given, str)
        return list(given) if is_many else [] if given is None else [given]

    chosen = [_prior(p) for p in several(priors)], [_method(m) for m in several(methods)]
    names = [p.name for p in chosen[0]] + [m.name for m in chosen[1]]
    if not names:
        raise InputError("Both priors and methods are empty. Ask for at least one procedure.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two procedures are named {repeated[0]!r}. Give each its own name=.")
    return chosen


def _read(model: Any, focus: Any, random: Any, potentials: Any) -> GraphModel:
    if focus is None:
        raise InputError("The focus is None. Name the parameter of interest.")
    return GraphModel(context_model(model), focus, random, potentials)


def _observed(model: GraphModel, random_seed: Any) -> Sample:
    seeds = np.array([as_seed(random_seed)])
    data = tuple(values[None] for values in model.data)
    return Sample(Problem.from_data(model), data, seeds, is_study=False)


def confidence(
    focus: Any,
    *,
    method: str | Method = "auto",
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Distribution:
    """The confidence distribution of a focus parameter.

    Parameters
    ----------
    focus
        The name of a variable or Deterministic, an element such as ``"beta[1]"`` or
        ``"beta[dose]"``, or a scalar PyTensor expression in the model's variables.
    method
        A name, or an object from `bayesconf.methods`.
    model
        By default, the model of the enclosing ``with`` block. Its priors give only the supports.
    random
        The names of the random effects, or ``()`` for none. By default they are recognised.
    potentials
        ``{name: "likelihood" | "prior"}`` for every Potential.
    random_seed
        An integer or a NumPy Generator.
    progressbar
        Whether long work shows its progress.
    """
    chosen = _method(method)
    sample = _observed(_read(model, focus, random, potentials), random_seed)
    return frequentist.analyse(chosen, sample)


def posterior(
    focus: Any,
    *,
    prior: str | Prior = "jeffreys",
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Posterior:
    """The posterior of a focus parameter, with probabilities within 0.002.

    ``prior`` is a name, or an object from `bayesconf.priors`. An improper posterior is refused.
    The other arguments are those of `confidence`.
    """
    chosen = _prior(prior)
    return bayes.analyse(chosen, _observed(_read(model, focus, random, potentials), random_seed))


def compare(
    focus: Any,
    *,
    priors: Iterable[str | Prior] = DEFAULT_PRIORS,
    methods: Iterable[str | Method] = DEFAULT_METHODS,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Comparison:
    """Posteriors and confidence distributions for one focus, side by side.

    A procedure that does not apply keeps its row, with the reason in place of numbers. The other
    arguments are those of `confidence`.
    """
    chosen_priors, chosen_methods = _procedures(priors, methods)
    sample = _observed(_read(model, focus, random, potentials), random_seed)
    outcomes: dict[str, Distribution | NotApplicableError] = {}
    for procedure in [*chosen_priors, *chosen_methods]:
        try:
            outcomes[procedure.name] = (
                bayes.analyse(procedure, sample)
                if isinstance(procedure, Prior)
                else frequentist.analyse(procedure, sample)
            )
        except NotApplicableError as error:
            outcomes[procedure.name] = error
    return Comparison(sample.problem.model.focus_name, outcomes)


def prior(
    name: str | Prior,
    focus: Any = None,
    *,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> DerivedPrior:
    """A prior derived from the model. The other arguments are those of `confidence`."""
    chosen = _prior(name)
    problem = Problem.from_data(GraphModel(context_model(model), focus, random, potentials))
    return DerivedPrior(chosen.name, chosen.density(problem))


def coverage(
    focus: Any,
    *,
    truth: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    replicates: int = 2000,
    priors: Iterable[str | Prior] = DEFAULT_PRIORS,
    methods: Iterable[str | Method] = DEFAULT_METHODS,
    widths: bool | Sequence[float] = True,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Study:
    """Measure by simulation how often each procedure's intervals cover the true focus.

    Every procedure sees the same data sets. The other arguments are those of `compare`.

    Parameters
    ----------
    truth
        ``{name: value}`` on the declared scales, a list of those, or None for the
        maximum-likelihood estimate.
    replicates
        The number of data sets for each truth.
    widths
        Whether to find each replicate's 90% and 95% intervals, or a list of other levels.
        Coverage at any level can be read afterwards without them.
    """
    chosen_priors, chosen_methods = _procedures(priors, methods)
    count = check_count(replicates, "replicates")
    if count > MAX_REPLICATES:
        raise InputError(f"replicates is {count:,}, above the limit of {MAX_REPLICATES:,}.")
    given = (0.9, 0.95) if widths is True else () if widths is False else np.ravel(widths)
    levels = sorted({check_level(level, "A level in widths") for level in given})
    seed = as_seed(random_seed)
    read = _read(model, focus, random, potentials)
    procedures = [*(Bayes(p.name, p) for p in chosen_priors), *chosen_methods]
    return run_study(read, _truths(read, truth), procedures, count, levels, seed, progressbar)


def _truths(model: GraphModel, truth: Any) -> list[tuple[Array, ...]]:
    if truth is None:
        sample = _observed(model, 0)
        fit = sample.profile.fit
        if fit.status[0] == Status.INFINITE:
            raise InputError(
                "The maximum-likelihood estimate is infinite, so it cannot be the truth. Give "
                "truth={name: value}."
            )
        return [sample.problem.frame.theta(escape_path(fit, (1e4,))[0][0], np)]
    if not isinstance(truth, list | tuple):
        return [model.space.read(truth, "truth", model.spare_names)]
    if not truth:
        raise InputError("truth is an empty list. Give at least one {name: value}.")
    return [model.space.read(t, f"truth[{i}]", model.spare_names) for i, t in enumerate(truth)]
