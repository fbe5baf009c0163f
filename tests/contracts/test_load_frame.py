"""Contract tests for `DrivenFrame`. To add a backend, extend the `backend` fixture and run it on `clock`."""

from types import SimpleNamespace

import pytest

from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.frame import Block, DrivenFrame, Halt, Permit
from lambwatch.drivers.instron import InstronFrame
from lambwatch.drivers.interlock import stop_and_confirm
from lambwatch.drivers.link import LinkSettings
from lambwatch.simulators import SimulatedFrame, Specimen
from lambwatch.simulators.actuator import ControllerQuirks
from lambwatch.simulators.wire import serve_rig

BACKENDS = ["simulated", "instron_socket", "instron_serial"]
BLOCK = Block(cycles=100, amplitude_kn=4, frequency_hz=10)


@pytest.fixture
def clock():
    return SimpleNamespace(now_s=0.0)


@pytest.fixture
def specimen():
    return Specimen()


@pytest.fixture
def quirks(request):
    return ControllerQuirks(setpoint_gap_s=0, **getattr(request, "param", {}))


@pytest.fixture(params=BACKENDS)
async def backend(request, specimen, clock, quirks):
    if request.param == "simulated":
        yield SimulatedFrame(specimen, lambda: clock.now_s, permit=Permit.OBSERVE, quirks=quirks)
        return
    serial = ["load_frame"] if request.param == "instron_serial" else []
    async with serve_rig(specimen, now=lambda: clock.now_s, quirks=quirks, serial=serial) as rig:
        frame = InstronFrame(LinkSettings(rig.addresses["load_frame"], 10), pace_s=0, counter_wait_s=0)
        yield frame
        await frame.close()
        assert rig.frame.trip_reason is None


@pytest.fixture
async def frame(backend):
    await backend.connect()
    await backend.arm()
    yield backend
    await backend.close()


async def assert_at_rest(frame, *, cycle, load_kn):
    status = await frame.status()
    assert (status.moving, status.cycle, status.fault) == (False, cycle, None)
    assert status.load_kn == pytest.approx(load_kn, abs=0.05)


async def test_connect_and_stop_cause_no_motion(frame, clock):
    await frame.stop()
    clock.now_s += 60
    await assert_at_rest(frame, cycle=0, load_kn=0)


async def test_ramp_and_cycle_return_immediately_and_end_automatically(frame, clock):
    await frame.ramp(10, 2)
    assert (await frame.status()).moving
    clock.now_s += 60
    await assert_at_rest(frame, cycle=0, load_kn=10)
    for total in (100, 200):
        await frame.cycle(BLOCK)
        assert (await frame.status()).moving
        clock.now_s += 60
        await assert_at_rest(frame, cycle=total, load_kn=10)


async def test_stop_ends_ramp_and_block(frame, clock):
    await frame.ramp(10, 2)
    clock.now_s += 1
    await frame.stop()
    clock.now_s += 60
    await assert_at_rest(frame, cycle=0, load_kn=5)
    await frame.arm()
    await frame.cycle(BLOCK)
    clock.now_s += 3.025
    await frame.stop()
    clock.now_s += 60
    await assert_at_rest(frame, cycle=30, load_kn=5)


async def test_close_does_not_stop_block(frame, clock):
    await frame.cycle(BLOCK)
    await frame.close()
    clock.now_s += 60
    await frame.connect()
    await assert_at_rest(frame, cycle=100, load_kn=0)


@pytest.mark.parametrize(
    ("command", "arguments"), [("status", ()), ("ramp", (1, 1)), ("cycle", (BLOCK,)), ("stop", ())]
)
async def test_commands_require_connection_and_close_is_idempotent(backend, command, arguments):
    await backend.close()
    for _ in range(2):
        with pytest.raises(InstrumentError):
            await getattr(backend, command)(*arguments)
        await backend.connect()
        await backend.close()
        await backend.close()


async def assert_motion_rejected(frame, match):
    for request in (lambda: frame.ramp(1, 1), lambda: frame.cycle(BLOCK), lambda: frame.unload(1)):
        with pytest.raises(InstrumentError, match=match):
            await request()


async def test_observe_permit_neither_moves_nor_stops_frame(backend, clock):
    assert isinstance(backend, DrivenFrame)
    await backend.connect()
    await assert_motion_rejected(backend, "only observed")
    await backend.arm()
    await backend.cycle(BLOCK)
    await backend.arm(Permit.OBSERVE)
    await backend.finish()
    await backend.stop(Halt.PRESSURE_OFF)
    with pytest.raises(InstrumentError, match="only observed"):
        await stop_and_confirm(backend)
    clock.now_s += 1
    assert (await backend.status()).moving
    with pytest.raises(InstrumentError, match="moving"):
        await backend.arm()
    await backend.arm(Permit.STOP)
    assert not (await stop_and_confirm(backend)).moving


async def test_stop_latches_and_unload_permit_allows_only_unloading(frame, clock):
    await frame.ramp(10, 1)
    clock.now_s += 2
    await frame.stop()
    await assert_motion_rejected(frame, "stopped")
    await frame.arm(Permit.UNLOAD)
    with pytest.raises(InstrumentError, match="only unload"):
        await frame.cycle(BLOCK)
    await frame.unload(2)
    clock.now_s += 3
    await assert_at_rest(frame, cycle=0, load_kn=0)


async def test_close_revokes_move_permit(frame):
    await frame.close()
    await frame.connect()
    assert frame.permit is Permit.STOP


async def test_ramp_after_block_uses_absolute_load(frame, clock):
    for load_kn in (10, -3):
        await frame.ramp(load_kn, 1)
        clock.now_s += 2
        await frame.cycle(BLOCK)
        assert not (await frame.status()).counter_tripped
        clock.now_s += 11
        assert (await frame.status()).counter_tripped
    await assert_at_rest(frame, cycle=200, load_kn=-3)


@pytest.mark.parametrize("quirks", [{"counter_halts": False}], indirect=True)
async def test_finish_ends_block_when_counter_does_not_halt(frame, clock):
    await frame.cycle(BLOCK)
    clock.now_s += 12.03
    status = await frame.status()
    assert (status.counter_tripped, status.moving, status.cycle) == (True, True, 120)
    await frame.finish()
    clock.now_s += 60
    await assert_at_rest(frame, cycle=121, load_kn=0)
    assert frame.permit is Permit.MOVE


@pytest.mark.parametrize("quirks", [{"peak_to_peak": True}], indirect=True)
async def test_amplitude_factor_corrects_peak_to_peak_controller(frame, clock):
    for factor, peak_kn in ((1, 2), (2, 4)):
        frame.amplitude_factor = factor
        await frame.cycle(BLOCK)
        clock.now_s += 0.025
        assert (await frame.status()).load_kn == pytest.approx(peak_kn)
        clock.now_s += 60
    frame.amplitude_factor = 20
    with pytest.raises(InstrumentError, match="amplitude factor"):
        await frame.cycle(BLOCK)


@pytest.mark.parametrize(
    ("halt", "position_mm"), [(Halt.HOLD, 50), (Halt.POSITION, 5), (Halt.PRESSURE_OFF, 5)]
)
async def test_stop_broken_specimen_limits_travel_only_beyond_hold(frame, specimen, clock, halt, position_mm):
    await frame.ramp(11, 1)
    clock.now_s += 2
    await frame.cycle(Block(10**6, 9, 10))
    clock.now_s += specimen.cycles_to(100, 11, 9) / 10 + 0.5
    assert not (await frame.status()).confirms_halt(Halt.POSITION)
    await stop_and_confirm(frame, halt)
    clock.now_s += 60
    status = await frame.status()
    assert (status.load_kn, status.position_mm) == pytest.approx((0, position_mm))
    with pytest.raises(InstrumentError):
        await frame.arm()
