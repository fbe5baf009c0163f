"""Bound the number of training rows, so that time and memory do not grow with the number of labels."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean

import numpy as np

from lambwatch.models.sizing.feature_matrix import sum_columns
from lambwatch.models.sizing.training_data import FeatureReading, FeatureView, TrainingExample

# A source averaged into fewer rows than this loses the shape of its curve, so sources are omitted instead.
_MIN_ROWS_PER_SOURCE = 24
_COARSENING_RATIO = 0.85


def select_examples(
    examples: Sequence[TrainingExample], max_rows: int, simulated_sources: Collection[str] = ()
) -> list[TrainingExample]:
    """Return at most `max_rows` rows each for the monitored specimen, `simulated_sources` and other sources.

    Each group has its own limit, so that many rows in one group never coarsen another.
    """
    if len(examples) <= max_rows:
        return list(examples)
    monitored = [example for example in examples if example.source is None]
    simulations = [example for example in examples if example.source in simulated_sources]
    references = [
        example
        for example in examples
        if example.source is not None and example.source not in simulated_sources
    ]
    return [row for group in (monitored, simulations, references) for row in _select_sources(group, max_rows)]


def _select_sources(examples: list[TrainingExample], max_rows: int) -> list[TrainingExample]:
    """Select the source with the largest size, then others in a fixed random order, up to `max_rows` rows."""
    if len(examples) <= max_rows:
        return examples
    examples_by_source: dict[str | None, list[TrainingExample]] = {}
    for example in examples:
        examples_by_source.setdefault(example.source, []).append(example)
    has_loads = len({example.reading.load_kn for example in examples}) > 1
    rows_per_source = max(max_rows // len(examples_by_source), _MIN_ROWS_PER_SOURCE * (2 if has_loads else 1))
    first_source = max(examples, key=lambda example: example.size).source
    selected_rows = _downsample_source(examples_by_source.pop(first_source), rows_per_source)
    other_sources = list(examples_by_source.values())
    for index in np.random.default_rng(0).permutation(len(other_sources)):
        rows = _downsample_source(other_sources[index], rows_per_source)
        if len(selected_rows) + len(rows) <= max_rows:
            selected_rows += rows
    return selected_rows


def _downsample_source(examples: list[TrainingExample], max_rows: int) -> list[TrainingExample]:
    """Average the examples of one source on a grid of size and load, to at most `max_rows` rows."""
    if len(examples) <= max_rows:
        return examples
    sizes = np.array([example.size for example in examples])
    loads = np.array([example.reading.load_kn or 0.0 for example in examples])
    coordinates = np.column_stack([sizes / (sizes.max() or 1), (loads - loads.min()) / (np.ptp(loads) or 1)])
    cells_per_axis = float(max_rows)
    while True:
        # A complex number holds both indices of a cell, and is hashable.
        cells = np.ceil(coordinates * cells_per_axis).view(complex).ravel().tolist()
        if len(set(cells)) <= max_rows or cells_per_axis < 1:
            break
        cells_per_axis *= _COARSENING_RATIO
    groups: dict[complex, list[TrainingExample]] = {}
    for example, cell in zip(examples, cells, strict=True):
        groups.setdefault(cell, []).append(example)
    return [_average_examples(group) for group in groups.values()]


def _average_examples(examples: list[TrainingExample]) -> TrainingExample:
    if len(examples) == 1:
        return examples[0]
    mean_views = []
    for views in zip(*(example.reading.views for example in examples), strict=True):
        row_counts, sums, _ = sum_columns(np.array([view.values for view in views], np.float32))
        mean = (sums / np.where(row_counts, row_counts, np.nan)).astype(views[0].values.dtype)
        mean_views.append(FeatureView(mean, sum(view.noise for view in views) / len(views) ** 2))
    loads = [example.reading.load_kn for example in examples if example.reading.load_kn is not None]
    return TrainingExample(
        FeatureReading(tuple(mean_views), fmean(loads) if loads else None),
        fmean([example.size for example in examples]),
        math.hypot(*(example.size_sd for example in examples)) / len(examples),
        examples[0].source,
    )
