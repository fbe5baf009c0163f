"""Reads scan lists of labelled recordings, and imports them as a calibration or a prior."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.crack_evidence import collect_evidence
from lambwatch.daemon.pipeline.inspection import InspectionRecord, Measurement
from lambwatch.daemon.pipeline.model_manager import LIST_LABEL_AUTHOR
from lambwatch.daemon.pipeline.preprocessing import preprocess_record
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.drivers.file_io.text import split_sheet_name
from lambwatch.drivers.formats.options import DEFAULT_OPTIONS, WaveformOptions
from lambwatch.drivers.pzt import Scan
from lambwatch.drivers.scan_list import Inspection, read_inspection, read_scan_list
from lambwatch.models.assessment.labels import Label, LabelledSpecimen
from lambwatch.models.errors import DataError, SignalError

log = logging.getLogger(__name__)

_CALIBRATION_ID_PREFIX, _PRIOR_ID_PREFIX = "calibration", "prior"


def read_record(entry: Inspection) -> InspectionRecord:
    """Read the scans of one entry of a scan list."""
    return create_record(entry, read_inspection(entry))


def create_record(entry: Inspection, scans: tuple[Scan, ...]) -> InspectionRecord:
    """Return the record of one entry of a scan list, given its `scans`."""
    label = None
    if entry.crack_mm is not None:
        label = Measurement(entry.crack_mm, entry.crack_sd_mm or 0.0, "recording")
    return InspectionRecord(scans, entry.cycle, entry.load_kn, label, is_dated=entry.time is not None)


def group_by_specimen(entries: Sequence[Inspection]) -> dict[str | None, list[Inspection]]:
    """Group the entries of a scan list by specimen name, in their original order."""
    groups: dict[str | None, list[Inspection]] = {}
    for entry in entries:
        groups.setdefault(entry.specimen, []).append(entry)
    return groups


@dataclass(frozen=True)
class LabelList:
    """A scan list with crack sizes: a prior of reference specimens, or the monitored one's calibration."""

    path: Path
    specimens: dict[str | None, list[Inspection]]
    is_prior: bool

    @classmethod
    def from_file(cls, path: Path, *, is_prior: bool, options: WaveformOptions = DEFAULT_OPTIONS) -> Self:
        """Read the list, but not its scans. Raises `InputError` if it has no crack size."""
        entries = read_scan_list(path, options)
        if all(entry.crack_mm is None for entry in entries):
            raise InputError(f"{path}: no row has a crack_mm, so there is no training data")
        return cls(path, group_by_specimen(entries), is_prior)

    def __len__(self) -> int:
        return sum(map(len, self.specimens.values()))

    def compute_version(self) -> str:
        """Return the prefix of its label ids, which changes whenever the list or one of its files does."""
        files = [
            self.path,
            *(file for group in self.specimens.values() for entry in group for file in entry.files),
        ]
        files = [split_sheet_name(file)[0] for file in files]
        signatures = [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        prefix = _PRIOR_ID_PREFIX if self.is_prior else _CALIBRATION_ID_PREFIX
        return f"{prefix}-{hashlib.sha256(repr(signatures).encode()).hexdigest()[:8]}"

    def read_specimen_labels(
        self, specimen: str | None, on_progress: Callable[[], object] = lambda: None
    ) -> list[Label]:
        """Read one specimen's labels, in order of crack size. `on_progress` is called after each.

        A specimen with no usable baseline is skipped in a prior, and is an `InputError` in a calibration.
        """
        entries, labelled_specimen, labels = self.specimens[specimen], LabelledSpecimen(), []
        source = (specimen or self.path.name) if self.is_prior else None
        version = self.compute_version()
        sized_entries = [(entry.crack_mm, entry) for entry in entries if entry.crack_mm is not None]
        # With no scan labelled 0, an unlabelled first inspection is the baseline.
        if entries[0].crack_mm is None and all(entry.crack_mm != 0 for entry in entries):
            sized_entries.insert(0, (0.0, entries[0]))
        sized_entries.sort(key=lambda pair: pair[0])
        for crack_mm, entry in sized_entries:
            record = read_record(entry)
            is_baseline = crack_mm == sized_entries[0][0]
            try:
                sweep = preprocess_record(record, labelled_specimen, may_add_frequency=is_baseline).sweep
            except SignalError as error:
                if labelled_specimen.baseline is None and is_baseline:
                    self._reject_specimen(specimen, f"the baseline is refused: {error}")
                    return []
                log.warning("%s: skipped: %s", entry.files[0], error)
                continue
            except DataError as error:
                raise InputError(f"{entry.files[0]} ({self.path}, line {entry.line}): {error}") from None
            label_id, sd_mm = f"{version}-line-{entry.line}", entry.crack_sd_mm or 0.0
            labels.append(Label(label_id, sweep[0], record.conditions, crack_mm, sd_mm, source, sweep[1:]))
            labelled_specimen.add_label(labels[-1])
            if labelled_specimen.baseline_error and crack_mm > labelled_specimen.origin_mm:
                break
            on_progress()
        if labelled_specimen.baseline is None:
            self._reject_specimen(specimen, labelled_specimen.baseline_error or "it has no labels")
            return []
        return labels

    def read_all_labels(self, on_progress: Callable[[], object] = lambda: None) -> Iterator[Label]:
        """Read the labels of all specimens. Raises `InputError` if a calibration has several specimens."""
        if not self.is_prior and len(self.specimens) > 1:
            names = ", ".join(map(str, self.specimens))
            raise InputError(
                f"{self.path}: a calibration is of one specimen, not {names}; "
                "give reference specimens as a prior"
            )
        for specimen in self.specimens:
            yield from self.read_specimen_labels(specimen, on_progress)

    def _reject_specimen(self, specimen: str | None, reason: str) -> None:
        location = f"{self.path}, specimen {specimen}" if specimen else str(self.path)
        if not self.is_prior:
            raise InputError(f"{location}: {reason}")
        log.warning("%s is skipped: %s", location, reason)


def synchronize_label_lists(pipeline: Pipeline, label_lists: Sequence[LabelList]) -> None:
    """Make the store's imported labels those of `label_lists`. An unchanged list is not read again."""
    model = pipeline.model
    lists_by_version = {label_list.compute_version(): label_list for label_list in label_lists}
    stored_ids = model.labels.list_ids_measured_by(LIST_LABEL_AUTHOR)
    new_labels = [
        label
        for version, label_list in lists_by_version.items()
        if not any(label_id.startswith(version) for label_id in stored_ids)
        for label in label_list.read_all_labels()
        if label.id not in model.labels
    ]
    if outdated_ids := [
        label_id for label_id in stored_ids if not label_id.startswith(tuple(lists_by_version))
    ]:
        detections = collect_evidence(pipeline).detections
        model.withdraw_imported_labels(outdated_ids)
        if detections and model.specimen.baseline is None and all(label.source for label in new_labels):
            # A baseline that is trained on the cracked structure would hide the crack.
            model.block_baseline_training(
                f"model.calibration was removed while {detections[0]}, so there is no baseline. "
                "Restore it, or inspect the structure and run `lambwatch rebaseline`"
            )
    model.import_labels(new_labels)
    specimen = model.specimen
    if specimen.baseline and any(
        label.id.startswith(_CALIBRATION_ID_PREFIX) for label in specimen.baseline_labels
    ):
        model.mark_baseline_ready()
