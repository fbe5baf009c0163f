"""Acquires scans while an armed frame holds a load."""

from dataclasses import replace

from lambwatch.daemon.acquisition.inspection import acquire_inspection
from lambwatch.daemon.acquisition.motion import MotionController
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.rig.backends import Rig


async def acquire_held_inspection(
    rig: Rig, motion: MotionController, load_kn: float, repeat_count: int
) -> InspectionRecord:
    """Acquire `repeat_count` scans. The record has an error unless the load stayed at `load_kn`."""
    record, _ = await acquire_inspection(
        rig, repeat_count, motion.monitor, motion.poller, motion.clock, is_load_held=True
    )
    is_load_confirmed = (
        record.load_kn is not None and abs(record.load_kn - load_kn) <= motion.fatigue.tolerance_kn
    )
    if record.error or is_load_confirmed:
        return record
    error = f"the load was not confirmed to stay at {load_kn:g} kN throughout the scan"
    return replace(record, scans=(), error=error)
