"""Reads the inspections of known cracks that a probability of detection curve is fitted to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lambwatch.daemon.alarms.classification import Classification, classify_state
from lambwatch.daemon.config.pipeline import AlarmConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.formatting import show_progress
from lambwatch.daemon.pipeline.label_import import LabelList
from lambwatch.drivers.file_io.csv_dialect import normalize_name
from lambwatch.drivers.formats.specimen_columns import find_specimen_column
from lambwatch.drivers.formats.specimen_pooling import RowStates, check_grouping_columns
from lambwatch.drivers.formats.state_columns import (
    COLUMN_NAMES,
    read_quantity,
    read_specimens,
    reject_totals_row,
)
from lambwatch.drivers.table import Column, Table, read_table
from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.assessment.assessor import Assessor, AssessorSettings
from lambwatch.models.assessment.labels import Label

_MAX_ROWS = 100_000
_MAX_RESPONSE = 1e50
_BASELINE_SCAN_COUNT = 3
# Spreadsheets localize TRUE and FALSE.
_TRUE_WORDS = ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "prawda")
_FALSE_WORDS = ("false", "falsch", "faux", "falso", "onwaar", "fałsz")
_HIT_WORDS = ("1", "yes", "y", "hit", "found", "detected", *_TRUE_WORDS)
_MISS_WORDS = ("0", "no", "n", "miss", "missed", *_FALSE_WORDS)
_HEADERS = {
    "specimen": COLUMN_NAMES["specimen"],
    "crack_mm": (*COLUMN_NAMES["crack_mm"], "size", "a"),
    "hit": ("hit", "hits", "detected", "found", "hit miss"),
    "response": ("response", "signal", "ahat", "index"),
}


@dataclass(frozen=True, eq=False)
class DetectionData:
    """Arrays with one element for each inspection. `crack_mm` is 0 for an undamaged structure.

    `specimen` holds specimen indices, or is None if every inspection is of a different specimen.
    A `response` at or above `threshold` is a hit.
    """

    crack_mm: Floats
    is_hit: Bools
    specimen: Ints | None
    response: Floats | None = None
    threshold: float | None = None
    notes: tuple[str, ...] = ()


def read_detection_table(path: Path, response_header: str | None, threshold: float | None) -> DetectionData:
    """Read a table's responses if there is a `threshold`, and otherwise its hits and misses."""
    table = read_table(path, expect=[header for headers in _HEADERS.values() for header in headers])
    size_column = table.find_column(*_HEADERS["crack_mm"]) or table.get_column("crack_mm")
    if not 0 < len(table) <= _MAX_ROWS:
        raise InputError(f"{path}: has {len(table):,} rows; expected 1 to {_MAX_ROWS:,}")
    crack_mm = read_quantity(table, "crack_mm", size_column)
    table.reject_rows(
        size_column, np.isnan(crack_mm), "is not a crack size; use 0 for an undamaged structure"
    )
    specimen_column, hit_column = find_specimen_column(table), table.find_column(*_HEADERS["hit"])
    reject_totals_row(table, specimen_column)
    specimen_names = read_specimens(table, specimen_column)
    notes: tuple[str, ...] = ()
    if any(specimen_names):
        specimen = np.unique(np.array(specimen_names, str), return_inverse=True)[1]
    else:
        response_keys = {normalize_name(header) for header in (*_HEADERS["response"], response_header or "")}
        response_columns = [
            column for column in table.columns if normalize_name(column.name) in response_keys
        ]
        states = RowStates(np.full(len(table), np.nan), crack_mm)
        check_grouping_columns(
            table, [size_column, hit_column, *response_columns], states, np.arange(len(table))
        )
        specimen = None
        notes = ("there is no 'specimen' column, so each row is treated as a different specimen",)
    if threshold is None:
        if response_header or not hit_column:
            raise table.build_header_error(
                f"give a 'hit' column, or a 'response' column and --threshold; "
                f"the columns are {table.format_headers()}"
            )
        return DetectionData(crack_mm, _read_hits(table, hit_column), specimen, notes=notes)
    response_column = (
        table.get_column(response_header) if response_header else table.find_column(*_HEADERS["response"])
    )
    if not response_column:
        raise table.build_header_error(
            f"no 'response' column; select one of {table.format_headers()} with --response"
        )
    responses = table.parse_numbers(response_column)
    table.reject_rows(
        response_column, np.abs(responses) > _MAX_RESPONSE, f"is too large (limit {_MAX_RESPONSE:g})"
    )
    return DetectionData(crack_mm, responses >= threshold, specimen, responses, threshold, notes)


def classify_scan_list(path: Path, prior_path: Path | None) -> DetectionData:
    """Classify a scan list as the monitor would from only a baseline and the prior. `unknown` is a miss."""
    scan_list = LabelList.from_file(path, is_prior=True)
    prior_list = LabelList.from_file(prior_path, is_prior=True) if prior_path else None
    rows, unknown_reasons = [], []
    with show_progress("Assessing", 2 * len(scan_list) + len(prior_list or ())) as on_progress:
        prior_labels = list(prior_list.read_all_labels(on_progress)) if prior_list else []
        for specimen_index, name in enumerate(scan_list.specimens):
            reference_labels = [label for label in prior_labels if label.source != name]
            labels = scan_list.read_specimen_labels(name, on_progress)
            for size_mm, classification, evidence in _classify_scans(labels, reference_labels):
                is_hit = classification.state not in ("healthy", "unknown")
                rows.append((specimen_index, size_mm, is_hit, evidence))
                if size_mm > 0 and np.isnan(evidence):
                    unknown_reasons.append(classification.reason)
                on_progress()
    if not rows:
        raise InputError(
            f"{path}: no specimen has both baseline scans (labelled 0) and other scans to classify"
        )
    specimen, crack_mm, hits, responses = np.array(rows).T
    data = DetectionData(crack_mm, hits > 0, specimen.astype(np.int64), responses, threshold=1.0)
    if unknown_reasons:
        notes = [
            f"cracked inspections that were 'unknown', and count as misses: {len(unknown_reasons)}",
            f"the first was 'unknown' because {unknown_reasons[0]}",
        ]
        if not prior_list:
            notes.append("if the monitor has a prior, give it with --prior")
        return replace(data, response=None, notes=tuple(notes))
    return data


def _classify_scans(
    labels: list[Label], reference_labels: list[Label]
) -> Iterator[tuple[float, Classification, float]]:
    """Yield (crack size, classification, evidence) for the size-sorted `labels` after the baseline."""
    baseline_labels = [replace(label, source=None) for label in labels if label.crack_mm == 0][
        :_BASELINE_SCAN_COUNT
    ]
    if not baseline_labels:
        return
    assessor = Assessor(AssessorSettings(), [*reference_labels, *baseline_labels])
    for label in labels[len(baseline_labels) :]:
        assessment = assessor.assess_sweep(label.scans, label.conditions, is_sequential=False)
        classification = classify_state(assessment, None, AlarmConfig())
        evidence = np.nan if classification.state == "unknown" else assessment.evidence
        yield label.crack_mm, classification, evidence


def _read_hits(table: Table, column: Column) -> Bools:
    words = [re.sub(r"[.,]0+$", "", cell.casefold()) for cell in table.get_cells(column)]
    table.reject_rows(
        column, ~np.isin(words, _HIT_WORDS + _MISS_WORDS), "is neither a hit (1, yes) nor a miss (0, no)"
    )
    return np.isin(words, _HIT_WORDS)
