"""Tests of `OneAtATime`."""

import threading

import pytest

from lambwatch.drivers.blocking import CallTimeoutError, OneAtATime


async def test_run_behind_hung_call_starts_no_thread_and_never_runs():
    calls, release_event, executed_calls = OneAtATime("hung share"), threading.Event(), []
    for call in [release_event.wait, *[lambda: executed_calls.append(1)] * 20]:
        with pytest.raises(CallTimeoutError):
            await calls.run(call, 0.001)
    assert [thread.daemon for thread in threading.enumerate() if thread.name == "hung share"] == [True]
    release_event.set()
    assert await calls.run(lambda: len(executed_calls), 30) == 0
