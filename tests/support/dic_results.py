"""Synthetic camera results and guided-wave states, for testing the rules that compare them."""

from lambwatch.daemon.messages.core import IntervalEstimate
from lambwatch.daemon.messages.dic import DicResult, MeasuredCrack
from support.monitors import get_cracked_record, get_undamaged_record

NO_CRACK_RESULT = DicResult(result="none", smallest_mm=0.7)
FAILED_RESULT = DicResult(result="failed", reason="dark")


def make_crack_result(length_mm, result="crack"):
    crack = MeasuredCrack(length_mm=length_mm, sd_mm=0.05, origin="hole", tip_mm=(0, 0), opening_mm=0.01)
    return DicResult(result=result, crack=crack)


def make_wave_state(pipeline, size_mm, **overrides):
    """Store an inspection, and return its state with a size of `size_mm` plus or minus 0.5 mm."""
    state = pipeline.process_and_commit(get_cracked_record() if size_mm else get_undamaged_record()).state
    size = IntervalEstimate(estimate=size_mm, low=size_mm - 0.5, high=size_mm + 0.5) if size_mm else None
    return state.model_copy(update={"crack_mm": size, "load_kn": 11.0, **overrides})
