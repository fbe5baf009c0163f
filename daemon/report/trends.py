"""Computes the report's growth rate, damage indices, and agreement of estimates with labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lambwatch.daemon.messages.core import IndicesMessage, PathIndices
from lambwatch.daemon.store.listings import ListedLabel, Withdrawal
from lambwatch.daemon.web.figures import (
    BLUE,
    PURPLE,
    Figure,
    FigureBuilder,
    create_band,
    create_line,
    create_markers,
    encode_values,
)
from lambwatch.daemon.web.history import HistorySample
from lambwatch.daemon.web.history_figure import create_history_builder, finish_history_figure
from lambwatch.models.array_types import Floats
from lambwatch.models.growth.rate import GrowthRates, compute_polynomial_rates, compute_secant_rates

INDEX_NAMES = list(PathIndices.model_fields)

_MAX_RATE_POINTS = 40
_POLYNOMIAL_WINDOW = 7


class LabelAgreement(NamedTuple):
    """How well the estimates agree with the labels that were added after them."""

    rms_mm: float
    covered_count: int
    """The number of labels inside the estimate's 95% interval."""
    label_count: int


def rests_on_withdrawal(seq: int, withdrawals: Sequence[Withdrawal]) -> bool:
    return any(withdrawal.affects(seq) for withdrawal in withdrawals)


def compare_with_labels(
    labels: Sequence[ListedLabel], withdrawals: Sequence[Withdrawal]
) -> LabelAgreement | None:
    """Compare the active labels with the valid estimates. Return None if there is no such pair."""
    pairs = [
        (label.crack_mm, state.crack_mm)
        for label in labels
        if (state := label.state)
        and state.crack_mm
        and not (
            label.is_withdrawn or state.beyond_calibration or rests_on_withdrawal(state.seq, withdrawals)
        )
    ]
    if not pairs:
        return None
    rms_mm = float(np.sqrt(np.mean([(size.estimate - label_mm) ** 2 for label_mm, size in pairs])))
    return LabelAgreement(
        rms_mm, sum(size.low <= label_mm <= size.high for label_mm, size in pairs), len(pairs)
    )


def build_growth_figure(
    history: HistorySample, withdrawals: Sequence[Withdrawal]
) -> tuple[Figure | None, str]:
    """Plot da/dN against crack size, from the estimates and the labels. Return it with a remark."""
    estimates = _sort_sizes_by_cycle(
        [
            (state.cycle, state.crack_mm.estimate)
            for state in history.states
            if state.crack_mm
            and state.crack_mm.low > 0
            and not (state.beyond_calibration or rests_on_withdrawal(state.seq, withdrawals))
        ]
    )
    labels = _sort_sizes_by_cycle(
        [
            (label.state.cycle, label.crack_mm)
            for label in history.labels
            if label.state and label.crack_mm > 0 and not label.is_withdrawn
        ]
    )
    series: list[tuple[str, str, str, GrowthRates]] = []
    if len(estimates) >= _POLYNOMIAL_WINDOW:
        groups = np.array_split(estimates, min(len(estimates), _MAX_RATE_POINTS))
        cycles, sizes_mm = np.array([group.mean(axis=0) for group in groups]).T
        rates = compute_polynomial_rates(cycles, sizes_mm, _POLYNOMIAL_WINDOW)
        series.append(("estimates, seven-point polynomial", BLUE, "circle", rates))
    if len(labels) >= 2:
        series.append(("labels, secant", PURPLE, "diamond", compute_secant_rates(labels[:, 0], labels[:, 1])))
    builder, omitted_count = FigureBuilder("Crack (mm)", []), 0
    builder.add_panel("da/dN (mm per cycle)", 200, type="log", tickformat=".2~e")
    for name, colour, symbol, rates in series:
        is_positive = rates.mm_per_cycle > 0
        omitted_count += int((~is_positive).sum())
        x = encode_values(rates.crack_mm[is_positive])
        builder.add_traces(create_markers(name, rates.mm_per_cycle[is_positive], colour, symbol, x=x))
    if omitted_count == sum(len(rates.cycle) for *_, rates in series):
        return None, "A growth rate requires a growing crack that is sized at several cycle counts."
    remarks = []
    if len(series) > 1:
        remarks.append("A label that corrects the model shows as a dip or a peak in the estimates' rate.")
    if omitted_count:
        remarks.append(f"Rates of zero or less, omitted: {omitted_count}.")
    return builder.build_figure(), " ".join(remarks)


def build_index_figure(
    history: HistorySample, messages: Mapping[int, IndicesMessage], withdrawals: Sequence[Withdrawal]
) -> Figure:
    """Plot the range and median over the paths of each damage index. `messages` has the indices by `seq`."""
    quantiles = np.full((len(history.states), 3, len(INDEX_NAMES)), np.nan)
    for state_index, state in enumerate(history.states):
        paths = messages[state.seq].paths if state.seq in messages else {}
        if values := [list(vars(indices).values()) for indices in paths.values() if indices]:
            quantiles[state_index] = np.min(values, axis=0), np.median(values, axis=0), np.max(values, axis=0)
    builder = create_history_builder(history)
    for name, (minimum, median, maximum) in zip(INDEX_NAMES, quantiles.T, strict=True):
        has_legend = name == INDEX_NAMES[0]
        builder.add_panel(name, 60, nticks=4)
        builder.add_traces(
            create_band("range of the paths", builder.x, minimum, maximum) | {"showlegend": has_legend},
            create_line("median", median, BLUE, showlegend=has_legend),
        )
    figure = finish_history_figure(builder, history, withdrawals)
    for state_index, medians in enumerate(quantiles[:, 1]):
        if np.isfinite(medians).all():
            texts = (f"{name} {value:.3g}" for name, value in zip(INDEX_NAMES, medians, strict=True))
            figure["readouts"][state_index] += f" · median {', '.join(texts)}"
    return figure


def _sort_sizes_by_cycle(pairs: list[tuple[int | None, float]]) -> Floats:
    """Return rows of cycle and size in order of cycle, with the last size of each cycle."""
    sizes_mm = {cycle: size_mm for cycle, size_mm in pairs if cycle is not None}
    return np.array(sorted(sizes_mm.items()), float).reshape(-1, 2)
