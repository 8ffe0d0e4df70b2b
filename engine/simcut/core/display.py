"""Terminal output: escaping, formatting of quantities, and progress bars."""

import contextlib
import contextvars
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

_active_display = contextvars.ContextVar[Any]("progress_display", default=None)
_CONTROL_RE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_control_characters(text: object) -> str:
    """Escape line breaks, control characters and bidirectional overrides for terminal output."""
    return _CONTROL_RE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def truncate_text(text: str, max_length: int = 400) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_count(count: int, noun: str) -> str:
    """Return, for example, `1 pair` or `2,000 pairs`."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + ("es" if noun[-1] == "h" else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def format_duration(seconds: float) -> str:
    """Round to minutes, hours or days, for example `3 minutes`."""
    unit, unit_seconds = (
        ("day", 86400) if seconds > 2e5 else ("hour", 3600) if seconds > 6e3 else ("minute", 60)
    )
    count = round(seconds / unit_seconds)
    return f"{count:,} {unit}{'s' * (count != 1)}"


def format_bytes(byte_count: float) -> str:
    """Format with decimal units, for example `1.5 GB`."""
    power = min((len(str(int(byte_count))) - 1) // 3, 4)
    return f"{round(byte_count / 1000**power, 1):g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


@contextlib.contextmanager
def show_progress(
    description: str, total: float | None, enabled: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a progress bar on stderr, shown only in a TTY or notebook."""
    if not (enabled and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield lambda _: None
        return
    with _open_progress_display() as bar:
        task = bar.add_task(escape_control_characters(description), total=total)
        try:
            yield lambda amount: bar.advance(task, amount)
        finally:
            bar.remove_task(task)


@contextlib.contextmanager
def _open_progress_display() -> Iterator[Any]:
    """Nested bars share the outermost one's display, because two displays overwrite each other."""
    if bar := _active_display.get():
        yield bar
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        token = _active_display.set(bar)
        try:
            yield bar
        finally:
            _active_display.reset(token)
