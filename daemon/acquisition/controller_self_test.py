"""Verifies a controller's cycle counter and amplitude convention at low load, each time it is armed."""

from dataclasses import dataclass

from lambwatch.daemon.acquisition.motion import BlockResult, MotionController
from lambwatch.daemon.safety.stop_reason import StopCause, StopTestError
from lambwatch.drivers.frame import Block

_LOAD_FRACTION = 0.2
"""The self-test's mean load and amplitude, as a fraction of the fatigue test's."""
_BLOCK_CYCLES = 3
_OVERRUN_CYCLES = 2
_MAX_FREQUENCY_HZ = 0.1
_MIN_POLL_COUNT = 20
"""With this many polls, the probability of measuring under 80% of the amplitude is 1 in 38,000."""
_TARGET_POLL_COUNT = 1.5 * _MIN_POLL_COUNT
_MIN_AMPLITUDE_RATIO, _MAX_AMPLITUDE_RATIO = 0.8, 1.15
_PEAK_TO_PEAK_FACTOR = 2.0
_MAX_ATTEMPTS = 6


@dataclass(frozen=True)
class SelfTestResult:
    """The result of a passed self-test. The field names are stored in the `proof` action."""

    amplitude_factor: float
    """1 if the controller expects a peak amplitude, or 2 if it expects peak-to-peak."""
    amplitude_ratio: float
    """The measured amplitude divided by the requested amplitude."""


async def run_controller_self_test(motion: MotionController) -> SelfTestResult:
    """Verify that the controller's counter halts a block, and that the amplitude is as requested.

    Sets the frame's `amplitude_factor`. Raises `StopTestError` if a check fails.
    """
    fatigue, frame = motion.fatigue, motion.frame
    requested_kn = _LOAD_FRACTION * fatigue.amplitude_kn
    frequency_hz = min(_MAX_FREQUENCY_HZ, fatigue.frequency_hz)
    frame.amplitude_factor = 1.0
    for _ in range(_MAX_ATTEMPTS):
        await motion.ramp_to_load(_LOAD_FRACTION * fatigue.mean_kn)
        motion.monitor.status.set_phase("proving")
        block = Block(_BLOCK_CYCLES, requested_kn, frequency_hz)
        result = await motion.run_block(block, overrun_cycles=_OVERRUN_CYCLES)
        _require_halt_by_counter(result)
        ratio = result.amplitude_kn / requested_kn
        if result.poll_count < _MIN_POLL_COUNT:
            frequency_hz *= min(max(result.poll_count, 1) / _TARGET_POLL_COUNT, 0.5)
        elif _is_ratio_acceptable(ratio):
            return SelfTestResult(frame.amplitude_factor, round(ratio, 3))
        elif _is_ratio_acceptable(_PEAK_TO_PEAK_FACTOR * ratio) and frame.amplitude_factor == 1:
            # The controller appears to expect a peak-to-peak amplitude. The next block must confirm that.
            frame.amplitude_factor = _PEAK_TO_PEAK_FACTOR
        else:
            raise StopTestError(
                StopCause.SELF_TEST_FAILED,
                f"the measured amplitude is {result.amplitude_kn:.3g} kN, "
                f"but {requested_kn:.3g} kN was requested",
            )
    raise StopTestError(
        StopCause.SELF_TEST_FAILED,
        f"the frame replies too slowly to measure its amplitude, "
        f"which needs {_MIN_POLL_COUNT} polls per block",
    )


def _is_ratio_acceptable(amplitude_ratio: float) -> bool:
    return _MIN_AMPLITUDE_RATIO <= amplitude_ratio <= _MAX_AMPLITUDE_RATIO


def _require_halt_by_counter(result: BlockResult) -> None:
    if not (result.is_halted_by_counter and _BLOCK_CYCLES <= result.cycle_count <= _BLOCK_CYCLES + 1):
        raise StopTestError(
            StopCause.SELF_TEST_FAILED,
            f"the controller's counter did not halt a block of {_BLOCK_CYCLES} cycles, which ran for "
            f"{result.cycle_count}; if this computer failed, the frame would not stop",
        )
