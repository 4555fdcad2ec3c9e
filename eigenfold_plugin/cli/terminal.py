"""Progress bars, tables and messages. Results go to stdout and all else to stderr."""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from eigenfold_plugin._runtime.progress import Progress, silent


def _printable(text: object) -> str:
    """One line, with no control characters from a user's file in it."""
    return "".join(each if each.isprintable() else " " for each in str(text))


def _warn(text: object) -> None:
    print(_printable(text), file=sys.stderr)


def say(*lines: str) -> None:
    """Print a result."""
    print(*map(_printable, lines), sep="\n")


def report(error: BaseException) -> None:
    """Print an error as one line."""
    if isinstance(error, OSError) and error.strerror:
        _warn(f"eigenfold: error: {error.filename or 'writing failed'}: {error.strerror}")
    else:
        _warn(f"eigenfold: error: {str(error) or 'out of memory'}")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _warn(record.getMessage())


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show the package's log, and any warnings, as single lines."""
    logger, handler = logging.getLogger("eigenfold_plugin"), _Handler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _warn(f"eigenfold: warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def no_notices() -> Iterator[None]:
    """Hold back the package's notices, for a command that reads many inputs."""
    logger = logging.getLogger("eigenfold_plugin")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each stage, on a terminal only."""
    from rich.console import Console

    if not (console := Console(stderr=True)).is_terminal:
        yield silent
        return
    from rich import progress as bars

    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    display = bars.Progress(*columns, console=console, transient=True)
    tasks: dict[str, bars.TaskID] = {}

    def update(stage: str, done: float) -> None:
        if stage not in tasks:
            tasks[stage] = display.add_task(stage, total=1)
            display.start()  # Not before, so that a download can draw its own bar.
        display.update(tasks[stage], completed=done)

    try:
        yield update
    finally:
        if tasks:
            display.stop()


def print_table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    """Print rows in columns under a header. No cell is cut short or wrapped."""
    from eigenfold_plugin.io.tables import number

    cells = [[each if isinstance(each, str) else number(each) for each in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *cells)))
