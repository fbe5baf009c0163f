"""Poll a condition until it holds. Tests use these functions instead of fixed delays."""

import asyncio
import time

POLL_INTERVAL_S = 0.01
DEFAULT_TIMEOUT_S = 60


async def wait_until(condition, timeout_s=DEFAULT_TIMEOUT_S):
    """Return the first truthy result of `condition()`, or fail after `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        _check_deadline(deadline_s, timeout_s)
        await asyncio.sleep(POLL_INTERVAL_S)
    return result


def wait_until_blocking(condition, timeout_s=DEFAULT_TIMEOUT_S):
    """Like `wait_until`, but block the calling thread."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        _check_deadline(deadline_s, timeout_s)
        time.sleep(POLL_INTERVAL_S)
    return result


def _check_deadline(deadline_s, timeout_s):
    assert time.monotonic() < deadline_s, f"the condition is still false after {timeout_s} s"
