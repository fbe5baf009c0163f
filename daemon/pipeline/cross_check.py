"""Compares the camera's result with the guided waves' result for the same inspection."""

import math
from dataclasses import dataclass

from lambwatch.daemon.config.pipeline import AlarmConfig
from lambwatch.daemon.messages.core import StateMessage, format_crack_size
from lambwatch.daemon.messages.dic import DicResult, MeasuredCrack

_SD_COUNT = 3.0
_MIN_MARGIN_MM = 0.3
_MAX_UNLOADED_KN = 0.1


@dataclass(frozen=True)
class CrossCheck:
    """Whether the camera and the waves agree."""

    agrees: bool | None
    """None if either result is inconclusive."""
    description: str = ""


def compute_margin_mm(crack: MeasuredCrack) -> float:
    """Return the error bound of the camera's crack length."""
    return max(_SD_COUNT * crack.sd_mm, _MIN_MARGIN_MM)


def compute_camera_level(dic_result: DicResult, state: StateMessage, limits: AlarmConfig) -> int | None:
    """Return the index in `CRACK_STATES` that the image establishes, or None if it is inconclusive."""
    if dic_result.crack is None:
        return 0 if _excludes_crack(dic_result, state) else None
    min_length_mm = dic_result.crack.length_mm - compute_margin_mm(dic_result.crack)
    if min_length_mm <= 0:
        return None
    return 1 + sum(min_length_mm >= limit_mm for limit_mm in (limits.warning_mm, limits.critical_mm))


def compare_with_waves(dic_result: DicResult, state: StateMessage, disagree_mm: float) -> CrossCheck:
    """Compare the two results. They disagree if the gap between their intervals exceeds `disagree_mm`."""
    if crack := dic_result.crack:
        low_mm = crack.length_mm - _SD_COUNT * crack.sd_mm
        # A doubtful crack may continue outside the field of view.
        high_mm = crack.length_mm + _SD_COUNT * crack.sd_mm if dic_result.result == "crack" else math.inf
        camera_text = f"the camera sees a crack of {crack.length_mm:.2f} mm"
    elif _excludes_crack(dic_result, state) and dic_result.smallest_mm is not None:
        low_mm, high_mm = 0.0, dic_result.smallest_mm
        camera_text = f"the camera sees no crack over {high_mm:.2g} mm (one may be closed, or out of view)"
    else:
        return CrossCheck(None)
    if state.state == "healthy":
        return CrossCheck(low_mm <= disagree_mm, f"{camera_text}, and the waves see none")
    if (size := state.crack_mm) is None:
        return CrossCheck(None, f"{camera_text}, and the waves give no size")
    gap_mm = max(size.low - high_mm, 0 if state.beyond_calibration else low_mm - size.high)
    return CrossCheck(gap_mm <= disagree_mm, f"{camera_text}, and the waves give {format_crack_size(size)}")


def _excludes_crack(dic_result: DicResult, state: StateMessage) -> bool:
    """Return whether the image shows no crack under load. Without tension, a crack is closed."""
    return dic_result.result == "none" and (state.load_kn is None or state.load_kn > _MAX_UNLOADED_KN)
