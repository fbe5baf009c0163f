"""Tests of the in-process load frame."""

import math
from types import SimpleNamespace

import pytest

from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.frame import Block
from lambwatch.simulators import SimulatedFrame, Specimen


async def create_loaded_frame(speed=1.0):
    specimen, clock = Specimen(), SimpleNamespace(now_s=100.0)
    frame = SimulatedFrame(specimen, lambda: clock.now_s, speed)
    await frame.connect()
    await frame.ramp(11, 0)
    return frame, specimen, clock


async def test_ramp_in_progress_is_linear_and_follows_hookes_law():
    frame, specimen, clock = await create_loaded_frame()
    await frame.ramp(21, 10)
    clock.now_s += 4
    status = await frame.status()
    assert status.load_kn == specimen.load_kn == pytest.approx(15)
    assert status.position_mm == pytest.approx(15e3 * 254 / (68.9e3 * 152.4 * 2.36), rel=0.03)


async def test_cycle_in_progress_applies_elapsed_cycles():
    frame, specimen, clock = await create_loaded_frame(speed=1000)
    await frame.cycle(Block(80_000, 9, 10))
    clock.now_s += 5.000025
    status = await frame.status()
    expected_specimen = Specimen()
    expected_specimen.apply_cycles(50_000, 11, 9)
    assert (status.cycle, status.moving) == (50_000, True)
    assert status.load_kn == pytest.approx(20)
    assert specimen.crack_mm == expected_specimen.crack_mm > 0


async def test_cycle_at_infinite_speed_completes_immediately():
    frame, specimen, _ = await create_loaded_frame(math.inf)
    await frame.cycle(Block(1000, 9, 10))
    assert (specimen.cycle, specimen.load_kn) == (1000, 11)
    assert not (await frame.status()).moving


async def test_status_after_fracture_reports_fault_and_zero_load():
    frame, _, _ = await create_loaded_frame(math.inf)
    await frame.cycle(Block(10**6, 9, 10))
    status = await frame.status()
    assert (status.fault, status.load_kn, status.moving) == ("specimen broken", 0, False)
    with pytest.raises(InstrumentError, match="broken"):
        await frame.ramp(5, 1)


async def test_motion_invalid_or_while_moving_raises_instrument_error():
    frame, _, _ = await create_loaded_frame()
    with pytest.raises(InstrumentError, match="cannot run"):
        await frame.cycle(Block(10, 9, 0))
    with pytest.raises(InstrumentError, match="cannot ramp"):
        await frame.ramp(math.nan, 1)
    await frame.cycle(Block(10, 9, 10))
    with pytest.raises(InstrumentError, match="moving"):
        await frame.ramp(0, 1)
