"""A crack history with bounded memory, for an unbounded stream of sizes."""

import math
from dataclasses import dataclass, field

import numpy as np

from lambwatch.models.growth.history import MIN_CRACK_MM, CrackHistory

_MAX_ROW_COUNT = 64
_UNMERGED_ROW_COUNT = 6
_MAX_EFFECTIVE_COUNT = 20


@dataclass
class BoundedHistory:
    """Accumulates loads and sizes, and merges similar rows. The field names are a stored format.

    `exposure` and `moment` are the current values of the `CrackHistory` columns of the same names.
    """

    exposure: float = 0.0
    moment: float = 0.0
    rows: list[tuple[float, float, float, float, float]] = field(default_factory=list)
    """(exposure, moment, crack_mm, sd_mm, count): the means and the length of each run of readings."""

    def add_cycles(self, cycles: float, load: float, exponent: float) -> None:
        """Add `cycles` cycles at the equivalent range `load`, for the Paris exponent `exponent`."""
        if load > 0:
            self.exposure += cycles * load**exponent
            self.moment += cycles * load**exponent * math.log(load)

    def add_size(self, crack_mm: float, sd_mm: float) -> None:
        """Record a size at the current exposure. Sizes below `MIN_CRACK_MM` are ignored."""
        if crack_mm < MIN_CRACK_MM:
            return
        self.rows.append((self.exposure, self.moment, crack_mm, sd_mm, 1.0))
        if len(self.rows) > 1 and self.rows[-2][0] == self.exposure:
            # Readings with no cycles between them are repeats. Capping the count favours the recent ones.
            self.rows[-2] = (*self.rows[-2][:4], min(self.rows[-2][4], _MAX_EFFECTIVE_COUNT))
            self._merge_rows(len(self.rows) - 2)
        elif len(self.rows) > _MAX_ROW_COUNT:
            older_rows = np.array(self.rows[:-_UNMERGED_ROW_COUNT])
            # Ward's criterion. Counts are capped so that a jump is not merged into a long constant run.
            inverse_counts = 1 / np.minimum(older_rows[:, 4], _MAX_EFFECTIVE_COUNT)
            self._merge_rows(
                int(
                    np.argmin(
                        np.diff(np.log(older_rows[:, 2])) ** 2 / (inverse_counts[1:] + inverse_counts[:-1])
                    )
                )
            )

    def to_history(self) -> CrackHistory:
        """Return the rows as a `CrackHistory`."""
        return CrackHistory(*np.array(self.rows).reshape(-1, 5).T[:4])

    def _merge_rows(self, index: int) -> None:
        """Replace rows `index` and `index + 1` by their weighted mean."""
        first, second = self.rows[index : index + 2]
        count = first[4] + second[4]
        exposure, moment, crack_mm, sd_mm = (
            x + (y - x) * second[4] / count for x, y in zip(first[:4], second[:4], strict=True)
        )
        self.rows[index : index + 2] = [(exposure, moment, crack_mm, sd_mm, count)]
