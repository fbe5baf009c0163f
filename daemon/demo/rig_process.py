"""Runs the simulated rig in a child process, so that, like real instruments, it does not hold the GIL."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lambwatch.daemon.demo.simulated_rig import DemoRig, SimulatedInspection
from lambwatch.daemon.errors import DaemonError
from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.worker_process import WorkerProcess

RIG_TIMEOUT_S = 600.0


class RigRequestHandler:
    """Responds to each request with the next batch of inspections, which is empty after the last."""

    def __init__(self, rig: DemoRig) -> None:
        self._batches = rig.generate_batches()

    def handle_request(self, request: None) -> list[SimulatedInspection]:
        return next(self._batches, [])

    def close(self) -> None:
        self._batches.close()


@asynccontextmanager
async def run_rig_process(rig: DemoRig) -> AsyncIterator[AsyncIterator[list[SimulatedInspection]]]:
    """Start `rig` and yield an iterator of its batches, which raises `DaemonError` if the process fails."""
    factory = f"{__name__}:{RigRequestHandler.__name__}"
    process = WorkerProcess("the simulated rig", factory, rig, max_timeout_s=RIG_TIMEOUT_S)
    # The next batch is always simulated while the current one is processed.
    next_batch = asyncio.create_task(process.send_request(None, RIG_TIMEOUT_S))

    async def receive_batches() -> AsyncIterator[list[SimulatedInspection]]:
        nonlocal next_batch
        try:
            while batch := await next_batch:
                next_batch = asyncio.create_task(process.send_request(None, RIG_TIMEOUT_S))
                yield batch
        except InstrumentError as error:
            raise DaemonError(str(error)) from None

    try:
        yield receive_batches()
    finally:
        next_batch.cancel()
        await asyncio.gather(next_batch, return_exceptions=True)
        await process.close()
