"""Names the paths and the time window of a change."""

from lambwatch.models.detection.confirmation import Confirmation
from lambwatch.models.detection.residual_tests import ResidualTest
from lambwatch.models.detection.window_statistics import WINDOW_HOP, WINDOW_LENGTH
from lambwatch.models.waves.envelope import GATE, STEP, Envelopes

# Paths and windows are reported down to this fraction of the largest standardised power.
_MIN_POWER_FRACTION = 0.5
_MAX_NAMED_PATH_COUNT = 4


def describe_change(
    scan: Envelopes, test: ResidualTest, confirmation: Confirmation
) -> tuple[str, tuple[str, ...], tuple[float, float]]:
    """Return the reason, the paths and the time window in microseconds of the change in `test`."""
    ratios = test.ratios
    peaks = ratios.max(axis=1).tolist()
    order = sorted(range(len(peaks)), key=peaks.__getitem__, reverse=True)
    min_ratio = _MIN_POWER_FRACTION * peaks[order[0]]
    paths = tuple(scan.paths[path] for path in order if peaks[path] >= min_ratio)
    profile = ratios[order[0]].tolist()
    first = last = profile.index(peaks[order[0]])
    while first > 0 and profile[first - 1] >= min_ratio:
        first -= 1
    while last + 1 < len(profile) and profile[last + 1] >= min_ratio:
        last += 1
    start_us, end_us = (
        (GATE + STEP * sample) / scan.frequency_hz * 1e6
        for sample in (first * WINDOW_HOP, last * WINDOW_HOP + WINDOW_LENGTH - 1)
    )
    names = ", ".join(paths[:_MAX_NAMED_PATH_COUNT])
    if len(paths) > _MAX_NAMED_PATH_COUNT:
        names += f" and {len(paths) - _MAX_NAMED_PATH_COUNT} more"
    reason = (
        f"{'paths' if len(paths) > 1 else 'path'} {names} changed, "
        f"most at {start_us:.0f} to {end_us:.0f} us, by {test.evidence:.1f} times the threshold"
    )
    if confirmation.status == "changed" and confirmation.is_crack:
        reason += "; this is the change that was classified as a crack, but weaker"
    elif confirmation.status == "changed":
        if confirmation.is_surface_load:
            reason += "; the first arrivals did not change, as with liquid on the surface"
        reason += (
            f"; {confirmation.repeat_count} of the {confirmation.required_count} scans "
            "that confirm a crack show this change"
        )
    return reason, paths, (start_us, end_us)
