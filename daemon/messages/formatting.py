"""Terminal output: state lines and progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from lambwatch.daemon.messages.core import StateMessage, format_crack_size

SAFETY_ALARM = "equipment:safety"
"""The alarm of a test that was stopped by a fault, which lists rank above other equipment alarms."""

STATE_COLOURS = {
    "learning": "cyan",
    "healthy": "green",
    "detected": "yellow",
    "warning": "dark_orange",
    "critical": "red",
    "unknown": "magenta",
}

STATE_TABLE_HEADER = f"{'seq':>5} {'cycle':>9}  {'state':9} crack (95% interval)"


def format_state_line(state: StateMessage) -> str:
    """Format `state` as one row of the table whose header is `STATE_TABLE_HEADER`."""
    cycle = "" if state.cycle is None else f"{state.cycle:,}"
    faults = [fault for fault in state.faults if fault not in (state.reason or "")]
    size = format_crack_size(state.crack_mm, state.beyond_calibration)
    # Beyond the calibrated range, the reason normally starts with the lower bound.
    is_size_in_reason = state.beyond_calibration and (state.reason or "").startswith("at least ")
    notes = [
        None if is_size_in_reason else size,
        state.specimen and f"[{state.specimen}]",
        state.reason,
        *faults,
    ]
    if state.simulated:
        notes.append("(simulated)")
    return f"{state.seq:5} {cycle:>9}  {state.state:9} {'  '.join(filter(None, notes))}".rstrip()


@contextmanager
def show_progress(title: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Show a progress bar on stderr, if that is a terminal. Yields a function that advances it by one."""
    console = Console(stderr=True)
    shares_terminal = console.is_terminal and Console().is_terminal
    with Progress(
        console=console, transient=True, redirect_stdout=shares_terminal, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)
