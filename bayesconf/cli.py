"""The command line. Heavy imports wait until a command runs, so that ``--help`` is instant."""

import sys
import textwrap
from typing import Annotated

import typer

import bayesconf as bc

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def _overview() -> None:
    """Objective posteriors, confidence distributions and their coverage, from one PyMC model."""


@app.command()
def demo(
    name: Annotated[str, typer.Argument(help="aircondit, lidocaine or remission.")] = "aircondit",
    replicates: Annotated[int, typer.Option(help="Simulated data sets.")] = 1000,
    seed: Annotated[int, typer.Option(help="Seed of the random numbers.")] = 1,
) -> None:
    """Compare posteriors with the CD on bundled real data, then measure their coverage."""
    from bayesconf.demos import find

    chosen = find(name)
    typer.echo(f"{chosen.question}\n{textwrap.fill('Data: ' + chosen.credit, 96)}\n")
    with chosen.model():
        typer.echo(f"{bc.compare(chosen.focus, random_seed=seed)!r}\n")
        study = bc.coverage(chosen.focus, replicates=replicates, widths=False, random_seed=seed)
    typer.echo(repr(study))


def main() -> None:
    try:
        app(prog_name="bayesconf")
    except bc.BayesconfError as error:
        sys.exit(f"Error: {error}")
