"""The broker and the messages of a simulated fleet, for the benchmarks of `lambwatch fleet`."""

from collections.abc import Generator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from lambwatch.daemon.messages.core import IntervalEstimate, StateMessage, StatusMessage
from support.mosquitto import Mosquitto

SITE_COUNT = 20


@contextmanager
def run_fleet_broker(directory: Path) -> Generator[Mosquitto]:
    """Run Mosquitto with the queue limit of the example configuration."""
    broker = Mosquitto(directory)
    broker.config.write_text(broker.config.read_text() + "max_queued_messages 100000\n")
    broker.start()
    try:
        yield broker
    finally:
        broker.stop()


def encode_status(structure_index: int) -> tuple[str, str]:
    """Return the topic and payload that report a structure as online."""
    return _encode_message("status", StatusMessage(**_create_header(structure_index), online=True))


def encode_state(structure_index: int, state: str, seq: int, crack_mm: IntervalEstimate) -> tuple[str, str]:
    """Return the topic and payload of a structure's state."""
    header = _create_header(structure_index)
    message = StateMessage(**header, seq=seq, cycle=seq, state=state, reason=None, crack_mm=crack_mm)
    return _encode_message("state", message)


def _create_header(structure_index: int) -> dict:
    site = f"site-{structure_index % SITE_COUNT}"
    return {"site": site, "structure": f"s-{structure_index}", "time": datetime.now(UTC)}


def _encode_message(topic_name: str, message: StateMessage | StatusMessage) -> tuple[str, str]:
    return f"lambwatch/{message.site}/{message.structure}/{topic_name}", message.model_dump_json()
