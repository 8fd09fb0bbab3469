"""A progress bar for work that turns out to be long."""

from collections.abc import Iterator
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


class Advance:
    """Moves a bar, and keeps its expected duration up to date from the first advance on."""

    def __init__(self, bar: Progress, label: str, total: int) -> None:
        self._bar, self._task = bar, bar.add_task(label, total=total, expected="")
        self._opened = self._started = monotonic()
        self._total, self._done, self._skipped = total, 0.0, 0.0

    def __call__(self, amount: float) -> None:
        now, self._done = monotonic(), self._done + amount
        self._started = self._started if self._done else now
        work = round(self._done, 6), round(self._total - self._skipped, 6)
        expected = expected_total(now - self._opened, now - self._started, *work)
        completed = round(self._done + self._skipped, 6)
        self._bar.update(self._task, completed=completed, expected=expected)

    def skip(self, amount: float) -> None:
        """Count work that was done earlier. It, and any preparation so far, set no pace."""
        self._skipped += amount
        self(0)


@contextmanager
def progress(label: str, total: int, is_shown: bool) -> Iterator[Advance]:
    """Yield a function that advances the bar. It goes to standard error, or to the notebook."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[expected]}"),
    )
    with Progress(*columns, console=Console(stderr=True), disable=not is_shown) as bar:
        yield Advance(bar, label, total)
