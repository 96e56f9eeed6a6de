"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A function that shows a stage and the share done, on standard error.

    A log file gets a line for each tenth of the way in place of a moving bar.
    """
    stage = TextColumn("{task.description}", markup=False)
    columns = TaskProgressColumn(), BarColumn(24), TimeElapsedColumn(), stage
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=1)

        def show(text: str, fraction: float) -> None:
            before = bar.tasks[0].completed
            bar.update(task, description=text, completed=fraction)
            if not console.is_terminal and int(10 * before) < int(10 * fraction) < 10:
                console.print(bar.get_renderable())

        yield show
