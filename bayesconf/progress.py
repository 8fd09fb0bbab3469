"""A progress bar for work that turns out to be long."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


def expected_total(elapsed: float, working: float, done: float, total: float) -> str:
    """The whole duration, if the rest goes at the pace of the ``working`` seconds so far."""
    if not 0 < done < total:
        return ""
    return f"of about {timedelta(seconds=round(elapsed + working * (total - done) / done))}"


@contextmanager
def progress(label: str, total: int, is_shown: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar. It goes to standard error, or to the notebook.

    The expected duration appears at the first advance. Advancing by 0 before then marks the end
    of any preparation, which is left out of the pace.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[expected]}"),
    )
    opened = started = monotonic()
    done = 0.0
    with Progress(*columns, console=Console(stderr=True), disable=not is_shown) as bar:
        task = bar.add_task(label, total=total, expected="")

        def advance(amount: float) -> None:
            nonlocal started, done
            now, done = monotonic(), done + amount
            started = started if done else now
            expected = expected_total(now - opened, now - started, round(done, 6), total)
            bar.update(task, completed=round(done, 6), expected=expected)

        yield advance
