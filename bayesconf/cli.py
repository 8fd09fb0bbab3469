"""The command line. Heavy imports wait until a command runs, so that ``--help`` is instant."""

import json
import math
import sys
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import bayesconf as bc

app = typer.Typer(
    help="Objective posteriors, confidence distributions and their coverage, from one PyMC model.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("it must be finite.")
    return value


Names = list[str] | None
File = Annotated[Path, Argument(help="A Python file that builds a PyMC or Bambi model.")]
ModelName = Annotated[
    str | None, Option("--model", help="The file's model, or a function that returns it.")
]
Priors = Annotated[Names, Option("--prior", help="A prior, or 'none'. Repeatable.")]
Methods = Annotated[Names, Option("--method", help="A CD method, or 'none'. Repeatable.")]
Random = Annotated[Names, Option(help="A random effect, or 'none'. Repeatable.")]
Potentials = Annotated[Names, Option("--potential", help="NAME=likelihood or NAME=prior.")]
Censoring = Annotated[
    str | None, Option(help="independent, 'type II', fixed, or the file's name for the times.")
]
Outputs = Annotated[
    list[Path] | None,
    Option("--output", "-o", help="A report (.html, .md, .tex) or saved result (.nc). Repeatable."),
]
Null = Annotated[
    float | None, Option(callback=_finite, help="The value at which to give tail probabilities.")
]
Level = Annotated[float, Option(help="The level of the intervals.")]
Seed = Annotated[int | None, Option(help="The seed of the random numbers.")]
Replicates = Annotated[int, Option(min=1, help="The number of simulated data sets.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]


def _version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"bayesconf {bc.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None: ...


@app.command()
def demo(
    name: Annotated[str, Argument(help="aircondit, lidocaine or remission.")] = "aircondit",
    output: Outputs = None,
    replicates: Replicates = 2000,
    seed: Seed = 1,
    quiet: Quiet = False,
) -> None:
    """Compare posteriors with the CD on bundled real data, then measure their coverage."""
    from bayesconf.demos import find

    chosen = find(name)
    _check(output, 0.95, results=2)
    typer.echo(chosen.question)
    _say(f"Data: {chosen.credit}")
    options = {"model": chosen.model(), "random_seed": seed, "progressbar": not quiet}
    both = _compare(chosen.focus, 0.95, options)
    study = _study(chosen.focus, 0.95, replicates=replicates, widths=False, **options)
    _write(output, [both], [study], title=chosen.question, notes=f"Data: {chosen.credit}")


@app.command()
def compare(
    file: File,
    focus: Annotated[list[str], Option("--focus", "-f", help="The focus parameter. Repeatable.")],
    output: Outputs = None,
    prior: Priors = None,
    method: Methods = None,
    null: Null = None,
    level: Level = 0.95,
    replicates: Annotated[int, Option(min=0, help="Add a coverage study of this size.")] = 0,
    model: ModelName = None,
    random: Random = None,
    potential: Potentials = None,
    censoring: Censoring = None,
    seed: Seed = None,
    quiet: Quiet = False,
) -> None:
    """Set posteriors and confidence distributions side by side."""
    _check(output, level, results=len(focus) * (2 if replicates else 1))
    options = _read(file, model, prior, method, random, potential, censoring)
    options |= {"random_seed": seed, "progressbar": not quiet}
    comparisons = [_compare(name, level, options) for name in focus]
    studies = [
        _study(name, level, replicates=replicates, **options) for name in focus if replicates
    ]
    _write(output, comparisons, studies, null=null, ci_prob=level)


@app.command()
def coverage(
    file: File,
    focus: Annotated[str, Option("--focus", "-f", help="The focus parameter.")],
    output: Outputs = None,
    truth: Annotated[
        Names, Option(help="NAME=VALUE for each parameter, or JSON. By default, the estimate.")
    ] = None,
    replicates: Replicates = 2000,
    prior: Priors = None,
    method: Methods = None,
    level: Level = 0.95,
    widths: Annotated[bool, Option(help="Find the widths of the intervals too.")] = True,
    exact: Annotated[bool, Option("--exact", help="Enumerate discrete data sets.")] = False,
    workers: Annotated[int, Option(help="The number of processes.")] = 1,
    checkpoint: Annotated[Path | None, Option(help="A folder to resume from.")] = None,
    model: ModelName = None,
    random: Random = None,
    potential: Potentials = None,
    censoring: Censoring = None,
    seed: Seed = None,
    quiet: Quiet = False,
) -> None:
    """Measure how often each procedure's intervals cover the truth."""
    _check(output, level, results=1)
    study = _study(
        focus,
        level,
        truth=_truth(truth),
        replicates=replicates,
        widths=widths,
        exact=exact,
        workers=workers,
        checkpoint=checkpoint,
        random_seed=seed,
        progressbar=not quiet,
        **_read(file, model, prior, method, random, potential, censoring),
    )
    _write(output, [], [study], ci_prob=level)


@app.command()
def report(
    saved: Annotated[list[Path], Argument(help="Files that .save() or -o NAME.nc wrote.")],
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="The report. By default, the first file's name with .html."),
    ] = None,
    null: Null = None,
    level: Level = 0.95,
    title: Annotated[str | None, Option(help="The heading.")] = None,
) -> None:
    """Write a report from saved results. No model is needed."""
    results = [bc.load(path) for path in saved]
    output = output or [saved[0].with_suffix(".html")]
    _check(output, level, results=0)
    studies = [each for each in results if isinstance(each, bc.Study)]
    others = [each for each in results if not isinstance(each, bc.Study)]
    _write(output, others, studies, null=null, ci_prob=level, title=title)


def _say(text: str) -> None:
    typer.echo(textwrap.fill(text, 96) + "\n")


def _compare(focus: str, level: float, options: dict[str, Any]) -> Any:
    from bayesconf.report.tables import comparison_table

    if options["progressbar"]:
        typer.echo(f"Comparing procedures for {focus} ...", err=True)
    both = bc.compare(focus, **options)
    typer.echo(comparison_table(both, level).text() + "\n")
    _say(both.finding(level))
    return both


def _study(focus: str, level: float, widths: bool = True, **options: Any) -> Any:
    from bayesconf.report.findings import of_study
    from bayesconf.report.tables import study_table

    study = bc.coverage(focus, widths=widths and sorted({0.9, 0.95, level}), **options)
    typer.echo(study_table(study, level).text() + "\n")
    _say(" ".join(of_study(study, level)))
    return study


def _check(outputs: Sequence[Path] | None, level: float, results: int) -> None:
    """Refuse bad outputs before the long work, not after it."""
    from bayesconf.report.document import check_path
    from bayesconf.results.checks import check_level

    check_level(level, "--level")
    for path in outputs or ():
        if check_path(path, [".nc"] if results else []).suffix.lower() == ".nc" and results > 1:
            raise bc.InputError(f"{path} can hold one result, and this command makes {results}.")


def _write(
    outputs: Sequence[Path] | None, comparisons: list[Any], studies: list[Any], **options: Any
) -> None:
    for path in sorted(outputs or (), key=lambda path: path.suffix.lower() != ".nc"):
        if path.suffix.lower() == ".nc":
            (comparisons + studies)[0].save(path)
        else:
            bc.write_report(path, comparisons, studies, **options)
        typer.echo(f"Wrote {path}")


def _read(
    file: Path,
    model: str | None,
    priors: Names,
    methods: Names,
    random: Names,
    potentials: Names,
    censoring: str | None,
) -> dict[str, Any]:
    """The arguments that the model calls share; those not given keep the calls' defaults."""
    if not file.is_file():
        raise bc.InputError(f"There is no file {str(file)!r}.")
    from bayesconf.script import Script

    script = Script(file)
    options: dict[str, Any] = {"model": script.model(model)}
    for key, names in (("priors", priors), ("methods", methods)):
        if names:
            options[key] = script.procedures([n.strip() for each in names for n in each.split(",")])
    if censoring:
        options["censoring"] = script.censoring(censoring)
    if random:
        options["random"] = [name for name in random if name != "none"]
    return options | ({"potentials": _pairs(potentials, "--potential")} if potentials else {})


def _pairs(items: Sequence[str], option: str) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise bc.InputError(f"{option} takes NAME=VALUE; got {item!r}.")
    return dict(item.rsplit("=", 1) for item in items)


def _truth(items: Names) -> Any:
    if not items:
        return None
    try:
        if all(item.lstrip().startswith(("{", "[")) for item in items):
            given = [json.loads(item) for item in items]
            return given[0] if len(given) == 1 else given
        return {name: json.loads(value) for name, value in _pairs(items, "--truth").items()}
    except json.JSONDecodeError as error:
        raise bc.InputError(
            f"--truth cannot read {error.doc!r}. Write mu=0.5, beta=[1,2] or a JSON object."
        ) from None


def _one_line(message: Any) -> str:
    return " ".join(str(message).split())


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {_one_line(message)}\n"  # type: ignore[assignment]
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="bayesconf", standalone_mode=False)
    except bc.BayesconfError as error:
        sys.exit(f"Error: {_one_line(error)}")
    except Exception as error:
        # A usage error, whose class differs between versions of Typer.
        if not hasattr(error, "format_message"):
            raise
        sys.exit(f"Error: {_one_line(error.format_message())} See bayesconf --help.")
    sys.exit(status or 0)
