"""The warning that comes before any data is deleted for disk space."""

from collections import deque

from lambwatch.daemon.store.space import DiskSpace

_HORIZON_S = 7 * 86_400
_MARGIN_BYTES = 500e6
# An active warning clears only when both of its thresholds are passed by this factor.
_HYSTERESIS = 1.5
_WINDOW_S = 86_400
_MIN_WINDOW_S = 600
_SAMPLE_INTERVAL_S = 60


class SpaceForecast:
    """Projects the store's growth over the last day of running time."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()
        self.bytes_per_s: float | None = None
        """`None` until the samples span `_MIN_WINDOW_S`."""

    def add_sample(self, now_s: float, used_bytes: int) -> None:
        samples = self._samples
        if not samples or now_s - samples[-1][0] >= _SAMPLE_INTERVAL_S:
            samples.append((now_s, used_bytes))
        while len(samples) > 1 and now_s - samples[1][0] >= _WINDOW_S:
            samples.popleft()
        start_s, start_bytes = samples[0]
        if now_s - start_s >= _MIN_WINDOW_S:
            self.bytes_per_s = (used_bytes - start_bytes) / (now_s - start_s)

    def get_warning(
        self, space: DiskSpace, floor_bytes: float, max_bytes: float, *, is_active: bool
    ) -> str | None:
        """Deletion starts at `floor_bytes` of free space, unless the store stops at `max_bytes` first."""
        factor = _HYSTERESIS if is_active else 1.0
        headroom_bytes = max(space.free_bytes - floor_bytes, 0) + space.reusable_bytes
        warning = (
            f"{max(space.free_bytes, 0) / 1e6:.0f} MB of the disk is free, "
            f"and old scans may be deleted below {floor_bytes / 1e6:.0f} MB"
        )
        rate = self.bytes_per_s or 0.0
        if 0 < headroom_bytes < min(rate * _HORIZON_S * factor, max_bytes - space.used_bytes):
            hours = headroom_bytes / rate / 3600
            return f"{warning}: in about {hours:.1f} h at the present {rate * 3600 / 1e6:.1f} MB/h"
        margin_bytes = min(_MARGIN_BYTES, space.total_bytes / 4)
        return warning if space.free_bytes < floor_bytes + margin_bytes * factor else None
