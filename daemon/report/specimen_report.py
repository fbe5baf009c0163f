"""Collects the results of one specimen for the report."""

from collections.abc import Sequence
from dataclasses import dataclass

from lambwatch.daemon.alarms.registry import CRACK_STATES
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.messages.core import IndicesMessage, StateMessage
from lambwatch.daemon.messages.forecast import ForecastMessage
from lambwatch.daemon.report import trends
from lambwatch.daemon.store.inspections import StateFilter, find_specimen_state, get_indices
from lambwatch.daemon.store.listings import ListedLabel, Withdrawal
from lambwatch.daemon.store.messages import find_latest_forecast
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.web.figures import Figure
from lambwatch.daemon.web.history import HistoryIndex
from lambwatch.daemon.web.history_figure import build_history_figure
from lambwatch.daemon.web.plate_view import PlateDrawing, build_plate_drawing
from lambwatch.daemon.web.scan_comparison import ScanComparer

# More than a live chart has, because zooming in a file cannot fetch more.
_BUCKET_COUNT = 400


@dataclass(frozen=True, eq=False)
class SpecimenReport:
    """The input of the `report_specimen.html` template. A list of figures has one for each x axis."""

    last_state: StateMessage
    usable_state: StateMessage
    """The last state that is not unknown, since a test may end with an instrument failure."""
    cycle_state: StateMessage
    """The last state that has a cycle count."""
    forecast: ForecastMessage | None
    history_figures: list[Figure]
    labels: list[ListedLabel]
    label_agreement: trends.LabelAgreement | None
    growth_figure: Figure | None
    growth_remark: str
    index_figures: list[Figure]
    last_indices: IndicesMessage | None
    drawing: PlateDrawing | None

    @property
    def state_detail(self) -> str:
        state, alarm = self.last_state.state, self.last_state.alarm
        # An alarm below the state was only awaiting confirmation, so it is not mentioned.
        is_alarm_higher = alarm and (
            state not in CRACK_STATES or CRACK_STATES.index(alarm) > CRACK_STATES.index(state)
        )
        alarm_note = f"the crack alarm stood at {alarm}" if is_alarm_higher else None
        return "; ".join(filter(None, [alarm_note, self.last_state.reason]))


def load_specimen_report(
    store: StoreReader,
    config: MonitorConfig,
    specimen: str | None,
    index: HistoryIndex,
    withdrawals: Sequence[Withdrawal],
) -> SpecimenReport:
    """Return the results of `specimen`, which must have a stored inspection, and whose history is `index`."""
    history = index.sample_range(_BUCKET_COUNT)
    samples = [history, *(index.sample_range(_BUCKET_COUNT, axis) for axis in history.axes[1:])]
    last_state, forecast = history.states[-1], find_latest_forecast(store, specimen)
    usable_state, cycle_state = (
        find_specimen_state(store, state_filter, specimen, last_seq) or last_state
        for state_filter, last_seq in (
            (StateFilter.USABLE, last_state.seq),
            (StateFilter.HAS_CYCLE, index.last_cycle_seq),
        )
    )
    indices = get_indices(store, {state.seq for sample in samples for state in sample.states})
    growth_figure, growth_remark = trends.build_growth_figure(history, withdrawals)
    comparison = (
        ScanComparer(store).compare_inspection(usable_state).comparison if config.layout.pzt_mm else None
    )
    return SpecimenReport(
        last_state=last_state,
        usable_state=usable_state,
        cycle_state=cycle_state,
        forecast=forecast,
        history_figures=[
            build_history_figure(item, config.alarms, forecast, withdrawals) for item in samples
        ],
        labels=history.labels,
        label_agreement=trends.compare_with_labels(history.labels, withdrawals),
        growth_figure=growth_figure,
        growth_remark=growth_remark,
        index_figures=[trends.build_index_figure(sample, indices, withdrawals) for sample in samples],
        last_indices=indices[max(indices)] if indices else None,
        drawing=build_plate_drawing(config.layout, comparison, usable_state),
    )
