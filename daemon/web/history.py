"""Selects the inspections that a chart draws: the extremes of each bucket, so that no excursion is hidden."""

import math
import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.store.chart_queries import (
    COLUMN_COUNT,
    CYCLE_COLUMN,
    FIRST_VALUE_COLUMN,
    SEQ_COLUMN,
    STATE_COLUMN,
    STATES,
    TIME_COLUMN,
    InspectionPage,
    iterate_inspection_pages,
    sample_chart_rows,
)
from lambwatch.daemon.store.inspections import sample_states
from lambwatch.daemon.store.listings import ListedLabel, list_alerts, list_labels
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.models.array_types import Floats, Ints

type Axis = Literal["cycle", "time", "inspection"]

MAX_CACHED_ROWS = 100_000
MAX_REFINED_SEQS = 20_000
"""A range of at most this many inspections is read from the store again, at full resolution."""

_AXIS_COLUMNS: dict[Axis, int] = {"cycle": CYCLE_COLUMN, "time": TIME_COLUMN, "inspection": SEQ_COLUMN}
_MAX_PLOTTED_LABELS = 1000
_MAX_PREVIEWED_ALERTS = 200
_PREVIEW_ROW_COUNT = 1000
_MIN_TIME_AXIS_SPAN_S = 3600


@dataclass(frozen=True, eq=False)
class HistorySample:
    """The inspections and labels of one chart, in order of `seq`."""

    axis: Axis
    axes: tuple[Axis, ...]
    """The axes that the history supports, starting with the default."""
    states: list[StateMessage]
    labels: list[ListedLabel]
    is_downsampled: bool
    is_preview: bool = False
    """Whether part of the range is only sampled evenly, so that an excursion may be missing."""

    @property
    def positions(self) -> Floats:
        """The x value of each state: its cycle, Unix time or `seq`."""
        coordinates = [(state.seq, state.time.timestamp(), state.cycle) for state in self.states]
        return _get_positions(np.array(coordinates, float).reshape(-1, 3), self.axis)


class HistoryIndex:
    """An in-memory summary of one specimen's history, which reads each stored inspection once.

    When it exceeds `MAX_CACHED_ROWS`, it keeps only the extreme inspections of each block of consecutive
    ones, and doubles the block size as needed. Every method blocks, and any thread may call it.
    """

    def __init__(self, store: StoreReader, specimen: str | None = None) -> None:
        self._store, self._specimen, self._lock = store, specimen, threading.Lock()
        self._pages: list[Floats] = [np.empty((0, COLUMN_COUNT))]
        self._last_seq, self._block_size = 0, 1
        self.last_cycle_seq = 0
        """The last inspection that was read and has a cycle count, or 0."""

    def add_page(self, page: InspectionPage) -> None:
        """Add the next unread inspections, for a caller that reads the store for another purpose too."""
        with self._lock:
            self._append_page(page)

    def read_new_inspections(self, max_seq_count: int | None = None) -> bool:
        """Read new inspections, over at most `max_seq_count` sequence numbers. Return whether any remain."""
        with self._lock:
            stored_seq = self._store.get_last_seq()
            last_seq = min(stored_seq, self._last_seq + (max_seq_count or stored_seq))
            for page in iterate_inspection_pages(self._store, self._last_seq + 1, last_seq):
                self._append_page(page)
            self._last_seq = last_seq
            return last_seq < stored_seq

    def sample_range(
        self,
        bucket_count: int,
        axis: str | None = None,
        start: float = -math.inf,
        end: float = math.inf,
        *,
        max_seq_count: int | None = None,
    ) -> HistorySample:
        """Return the extreme inspections of `bucket_count` equal buckets from `start` to `end` on `axis`.

        An unsupported `axis` is replaced by the default one, with its whole range. If more than
        `max_seq_count` inspections are unread, the result is a preview, which does not wait for them.
        """
        has_unread = self.read_new_inspections(max_seq_count)
        with self._lock:
            self._pages = [rows := np.concatenate(self._pages)]
            block_size, indexed_seq = self._block_size, self._last_seq
        if has_unread:
            rows = np.concatenate([rows, self._preview_rows(indexed_seq + 1)])
        axes = _list_axes(rows)
        chosen_axis = next((candidate for candidate in axes if candidate == axis), axes[0])
        if chosen_axis != axis:
            start, end = -math.inf, math.inf
        rows = _crop_rows(rows, chosen_axis, start, end)
        if len(rows) and (block_size > 1 or has_unread):
            rows = _crop_rows(self._refine_rows(rows, block_size), chosen_axis, start, end)
        if not len(rows):
            return HistorySample(chosen_axis, axes, [], [], is_downsampled=False)
        first_seq, last_seq = int(rows[0, SEQ_COLUMN]), int(rows[-1, SEQ_COLUMN])
        if is_downsampled := len(rows) > 4 * bucket_count:
            positions = _get_positions(rows, chosen_axis)
            edges = np.linspace(max(start, positions.min()), min(end, positions.max()), bucket_count + 1)
            rows = _select_extreme_rows(rows, np.searchsorted(edges, positions))
        labels = [
            label
            for label in list_labels(self._store, _MAX_PLOTTED_LABELS, seq_range=(first_seq, last_seq))[::-1]
            if label.state and label.state.specimen == self._specimen
        ]
        seqs = [*map(int, rows[:, SEQ_COLUMN]), *(label.state.seq for label in labels if label.state)]
        is_preview = has_unread and last_seq > indexed_seq and last_seq - first_seq > MAX_REFINED_SEQS
        states = sample_states(self._store, seqs)
        return HistorySample(chosen_axis, axes, states, labels, is_downsampled, is_preview)

    def _preview_rows(self, first_seq: int) -> Floats:
        """Return evenly spaced rows from `first_seq` on, and those of the latest alerts."""
        even_seqs = np.linspace(first_seq, self._store.get_last_seq(), _PREVIEW_ROW_COUNT, dtype=int)
        alert_seqs = [alert.seq or 0 for alert, _ in list_alerts(self._store, _MAX_PREVIEWED_ALERTS)]
        seqs = [seq for seq in (*even_seqs.tolist(), *alert_seqs) if seq >= first_seq]
        return sample_chart_rows(self._store, self._specimen, seqs)

    def _append_page(self, page: InspectionPage) -> None:
        self._pages.append(rows := page.select_rows(self._specimen))
        self._last_seq = int(page.rows[-1, SEQ_COLUMN])
        cycle_seqs = rows[np.isfinite(rows[:, CYCLE_COLUMN]), SEQ_COLUMN]
        self.last_cycle_seq = int(cycle_seqs.max(initial=self.last_cycle_seq))
        if sum(map(len, self._pages)) <= MAX_CACHED_ROWS:
            return
        rows = np.concatenate(self._pages)
        while True:
            rows = _select_extreme_rows(rows, rows[:, SEQ_COLUMN].astype(int) // self._block_size)
            if len(rows) <= 0.6 * MAX_CACHED_ROWS:
                break
            self._block_size = max(2 * self._block_size, 32)
        self._pages = [rows]

    def _refine_rows(self, rows: Floats, block_size: int) -> Floats:
        """Read a short range again. Of a long one, read the ends, where it may cover only part of a block."""
        first_seq, last_seq = int(rows[0, SEQ_COLUMN]), int(rows[-1, SEQ_COLUMN])

        def read_pages(start_seq: int, end_seq: int) -> list[Floats]:
            pages = iterate_inspection_pages(self._store, start_seq, end_seq)
            return [page.select_rows(self._specimen) for page in pages]

        if last_seq - first_seq <= max(MAX_REFINED_SEQS, 2 * block_size):
            return np.concatenate([rows[:0], *read_pages(first_seq, last_seq)])
        head_seq, tail_seq, seqs = first_seq + block_size, last_seq - block_size, rows[:, SEQ_COLUMN]
        inner_rows = rows[(seqs > head_seq) & (seqs < tail_seq)]
        return np.concatenate([*read_pages(first_seq, head_seq), inner_rows, *read_pages(tail_seq, last_seq)])


def _list_axes(rows: Floats) -> tuple[Axis, ...]:
    cycles = rows[np.isfinite(rows[:, CYCLE_COLUMN]), CYCLE_COLUMN]
    if len(cycles) and np.ptp(cycles) > 0:
        return "cycle", "time", "inspection"
    if len(rows) and np.ptp(rows[:, TIME_COLUMN]) >= _MIN_TIME_AXIS_SPAN_S:
        return "time", "inspection"
    return "inspection", "time"


def _get_positions(rows: Floats, axis: Axis) -> Floats:
    """An inspection without a cycle count takes the previous count, so that it is drawn too."""
    positions = rows[:, _AXIS_COLUMNS[axis]]
    if not len(known_indices := np.flatnonzero(np.isfinite(positions))):
        return np.zeros(len(rows))
    previous_indices = np.searchsorted(known_indices, np.arange(len(rows)), side="right") - 1
    return np.asarray(positions[known_indices[np.maximum(previous_indices, 0)]])


def _crop_rows(rows: Floats, axis: Axis, start: float, end: float) -> Floats:
    """Return the rows from `start` to `end`, with one more at each end so that lines reach the edges."""
    if len(rows) < 2:
        return rows
    positions = _get_positions(rows, axis)
    segments = np.stack([positions[:-1], positions[1:]])
    indices = np.flatnonzero((segments.max(axis=0) >= start) & (segments.min(axis=0) <= end))
    return rows[indices[0] : indices[-1] + 2] if len(indices) else rows[:0]


def _select_extreme_rows(rows: Floats, group_ids: Ints) -> Floats:
    """Keep each group's first and last row, its extreme rows in every quantity, and one row of each state."""
    order = np.argsort(group_ids, kind="stable")
    sorted_rows, row_count = rows[order], len(rows)
    _, starts, counts = np.unique(group_ids[order], return_index=True, return_counts=True)
    masks = [sorted_rows[:, STATE_COLUMN] == state_index for state_index in range(len(STATES))]
    for column in (SEQ_COLUMN, *range(FIRST_VALUE_COLUMN, COLUMN_COUNT)):
        values = np.ascontiguousarray(sorted_rows[:, column])
        masks += [values == np.repeat(ufunc.reduceat(values, starts), counts) for ufunc in (np.fmin, np.fmax)]
    indices = np.arange(row_count)
    first_matches = np.array(
        [np.minimum.reduceat(np.where(mask, indices, row_count), starts) for mask in masks]
    )
    is_selected = np.zeros(row_count, bool)
    is_selected[order[first_matches[first_matches < row_count]]] = True
    return np.asarray(rows[is_selected])
