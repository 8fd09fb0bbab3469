"""A progress bar for work that turns out to be long."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn


@contextmanager
def progress(label: str, total: int, is_shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. It goes to standard error, or to the notebook."""
    columns = (*Progress.get_default_columns(), TimeElapsedColumn(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not is_shown) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.advance(task, done)
