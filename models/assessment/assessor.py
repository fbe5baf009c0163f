"""Assesses the inspections of one structure, at one burst frequency or several."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from statistics import median

from lambwatch.models.assessment.change_tracker import RecordChanges
from lambwatch.models.assessment.channel import Channel, ChannelReading
from lambwatch.models.assessment.curve_sizer import AssessorSettings, SizingFit
from lambwatch.models.assessment.fusion import fuse_estimates
from lambwatch.models.assessment.labels import Label, LabelledSpecimen
from lambwatch.models.assessment.reconciliation import reconcile_change
from lambwatch.models.assessment.result import Assessment, Change, Sizing, is_good_fit
from lambwatch.models.assessment.site_sizer import SiteSizer
from lambwatch.models.detection.detector import ChangeDetector, DetectorSettings
from lambwatch.models.detection.result import BaselineSummary, Detection
from lambwatch.models.errors import DataError
from lambwatch.models.intervals import Interval
from lambwatch.models.scheduling import IterationCallback
from lambwatch.models.sizing.base import SizingModel
from lambwatch.models.sizing.training_data import TrainingExample
from lambwatch.models.waves.bandpass import FREQUENCY_TOLERANCE
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import Envelopes

__all__ = ["Assessment", "Assessor", "AssessorSettings", "SizingFit"]

_RECENT_SIZE_COUNT = 3


class Assessor:
    """Holds the labels, baselines, change detectors and sizing models of one structure.

    Parameters
    ----------
    fit
        The hyperparameters of an earlier run. Without it, they are fitted on first use.
    detector_records
        The accumulated results of `take_detector_records` from an earlier run.
    """

    def __init__(
        self,
        settings: AssessorSettings,
        labels: Iterable[Label] = (),
        fit: SizingFit | None = None,
        detector_records: Mapping[str, bytes] | None = None,
    ) -> None:
        self.settings = settings
        self.monitored_specimen = LabelledSpecimen()
        """The labels and baselines of the monitored specimen."""
        self.recent_sizes: deque[Interval] = deque(maxlen=_RECENT_SIZE_COUNT)
        """The latest size estimates, in mm of growth since the baseline."""
        self.recent_detections: list[Change] = []
        """The results of the latest inspections of a sweep that has one frequency in each."""
        self.site_sizer: SiteSizer | None = None
        """The wave model, which takes precedence over the models of labelled scans."""
        self._sources: dict[str, LabelledSpecimen] = {}
        self._channels: dict[LabelledSpecimen, Channel] = {}
        self._initial_fit, self._unclaimed_records = fit, dict(detector_records or {})
        for label in labels:
            self.add_label(label)

    # Labels

    @property
    def has_prior(self) -> bool:
        """Whether any label comes from a simulation or a reference specimen."""
        return bool(self._sources)

    def add_label(self, label: Label) -> None:
        """Add `label`. A label of the monitored specimen must have the baseline's paths, in that order."""
        specimen = (
            self.monitored_specimen
            if label.source is None
            else self._sources.setdefault(label.source, LabelledSpecimen())
        )
        specimen.add_label(label)
        for channel in self._channels.values():
            channel.sizer.mark_model_stale()

    def set_measured_size(self, crack_mm: float, sd_mm: float) -> None:
        """Replace the recent size estimates with a measurement of the current crack length."""
        growth_mm = max(crack_mm - self.monitored_specimen.origin_mm, 0.0)
        self.recent_sizes.clear()
        self.recent_sizes.append(
            Interval(growth_mm, max(0.8 * growth_mm - 2 * sd_mm, 0.0), 1.2 * growth_mm + 2 * sd_mm)
        )
        if not growth_mm:
            self.recent_detections = []

    def get_skipped_sources(self) -> dict[str, str]:
        """Return the reason why each source that no frequency can use is skipped, by source name."""
        channels, skipped_sources = self._get_channels(), {}
        for name, source in self._sources.items():
            reasons = [channel.sizer.get_skip_reason(source) for channel in channels] or [
                source.baseline_error
            ]
            if all(reasons):
                skipped_sources[name] = str(reasons[0])
        return skipped_sources

    # Inspections

    def assess_scan(self, scan: Envelopes, conditions: Conditions) -> Assessment:
        """Assess an inspection that has one frequency. See `assess_sweep`."""
        return self.assess_sweep([scan], conditions)

    def assess_sweep(
        self,
        scans: Sequence[Envelopes],
        conditions: Conditions,
        *,
        detection: Change | None = None,
        is_sequential: bool = True,
    ) -> Assessment:
        """Assess one inspection, which has one scan for each of its frequencies.

        Parameters
        ----------
        detection
            A stored `Assessment.detection`, which replaces the change detectors' result.
        is_sequential
            Record the inspection in the change detectors and the recent sizes. If false, nothing changes.

        Raises `DataError` if there is no baseline.
        """
        recent_size = self._compute_recent_size()
        readings = [self._find_channel(scan).read_scan(scan, conditions, recent_size) for scan in scans]
        faults = tuple(dict.fromkeys(fault for item in readings for fault in item.comparison.faults))
        readings, origin_mm = _select_decisive_readings(readings), self.monitored_specimen.origin_mm
        comparison, frequency_hz = readings[0].comparison, readings[0].scan.frequency_hz
        if comparison.invalid_reason:
            change = Change(frequency_hz, "changed", 0.0, comparison.invalid_reason)
            return Assessment(comparison, change, change, None, origin_mm, frequency_hz, faults)

        detectors = [self._get_detector(reading.channel) for reading in readings]
        results = [
            detector.classify_scan(
                reading.scan, reading.channel.baseline.resolve_conditions(conditions), reading.comparison
            )
            for detector, reading in zip(detectors, readings, strict=True)
        ]
        own_detection = _select_most_severe(map(_summarize_detection, readings, results, strict=True))
        detection = detection or _select_most_severe([own_detection, *self._list_earlier_cracks(scans)])
        sizing = self._size_crack(readings, recent_size, is_detected=detection.status == "crack")
        change = detection
        # The paper's model is overconfident, so its odds must not raise an alarm.
        if sizing and (self.settings.model == "joint" or sizing.cracks or sizing.is_surface_change):
            change = reconcile_change(detection, sizing, readings[0])
        if is_sequential:
            # A scan that may contain a crack must never become part of the baseline.
            is_suspect = sizing and is_good_fit(sizing.estimate) and sizing.estimate.size.low > origin_mm
            may_learn = not is_suspect and change.status == detection.status
            for detector, result in zip(detectors, results, strict=True):
                # A detector decides about its own crack result, which it needs to measure unknown scatter.
                is_overruled = detection.status == "crack" != result.status
                detector.record_detection(result, may_learn=may_learn and not is_overruled)
            self._record_history(own_detection, sizing, len(scans))
        return Assessment(comparison, detection, change, sizing, origin_mm, frequency_hz, faults)

    def summarize_baselines(self) -> dict[float, BaselineSummary]:
        """Return the covered conditions and the detector's sensitivity, by burst frequency in Hz."""
        summaries = {}
        for channel in self._get_channels():
            summary = self._get_detector(channel).summarize_baseline()
            if channel.baseline.load_source == "strain":
                # The detector's loads are scaled strains, not measured forces.
                summary = replace(summary, load_range_kn=None)
            summaries[channel.baseline.frequency_hz] = summary
        return summaries

    def take_detector_records(self) -> RecordChanges:
        """Return the changes to the change detectors' stored state since the last call."""
        channels = self._get_channels()
        changes: RecordChanges = dict.fromkeys(self._unclaimed_records)
        self._unclaimed_records = {}
        for channel in channels:
            prefix = _get_record_prefix(channel.specimen)
            changes |= {prefix + key: data for key, data in channel.tracker.take_changed_records().items()}
        return changes

    # Hyperparameters

    @property
    def fit(self) -> SizingFit | None:
        """The current hyperparameters of all frequencies. Setting it has an effect only before a baseline."""
        if not (channels := self._get_channels()):
            return self._initial_fit
        return _combine_fits([channel.sizer.fit for channel in channels if channel.sizer.fit])

    @fit.setter
    def fit(self, fit: SizingFit | None) -> None:
        self._initial_fit = fit

    def get_sizing_model(self) -> SizingModel | None:
        """Update the sizing models to the current labels, and return the first frequency's, if it has one."""
        return next(iter([channel.sizer.get_sizing_model() for channel in self._get_channels()]), None)

    def get_model_snapshot(self) -> tuple[SizingModel | None, list[TrainingExample]]:
        """Return the first frequency's model and examples as they are, so that a display starts no fit."""
        channel = self._channels.get(self.monitored_specimen)
        return channel.sizer.get_model_snapshot() if channel else (None, [])

    def create_refit_job(
        self, on_iteration: IterationCallback | None = None
    ) -> Callable[[], SizingFit] | None:
        """Return a function that refits the hyperparameters, or None if the labels have changed too little.

        The function can run in any thread, and calls `on_iteration` before each optimiser step. Pass its
        result to `apply_fit`.
        """
        jobs = [
            job for channel in self._get_channels() if (job := channel.sizer.create_refit_job(on_iteration))
        ]

        def fit_models() -> SizingFit:
            first_fit, *other_fits = (job() for job in jobs)
            return replace(first_fit, others=tuple(other_fits))

        return fit_models if jobs else None

    def apply_fit(self, fit: SizingFit) -> None:
        """Rebuild the models with `fit`, keeping labels added since. A fit to other features is ignored."""
        for channel, channel_fit in self._distribute_fit(fit):
            channel.sizer.apply_fit(channel_fit)

    def restore_fit(self, fit: SizingFit) -> None:
        """Use the stored hyperparameters `fit`, without first fitting any."""
        self._initial_fit = fit
        for channel, channel_fit in self._distribute_fit(fit):
            channel.sizer.fit = channel_fit
            channel.sizer.get_sizing_model()
            channel.sizer.apply_fit(channel_fit)

    def _distribute_fit(self, fit: SizingFit) -> list[tuple[Channel, SizingFit]]:
        return [
            (channel, channel_fit)
            for channel in self._get_channels()
            if (channel_fit := self._select_fit(fit, channel.specimen))
        ]

    def _select_fit(self, fit: SizingFit | None, specimen: LabelledSpecimen) -> SizingFit | None:
        """Return the part of `fit` that is nearest to the frequency of `specimen`, if any is its own."""
        if fit is None:
            return None
        for part in (replace(fit, others=()) if fit.others else fit, *fit.others):
            if part.frequency_hz is None:
                return part if specimen is self.monitored_specimen else None
            if (
                specimen.baseline
                and self.monitored_specimen.find_nearest_frequency(part.frequency_hz) is specimen
                and abs(part.frequency_hz / specimen.baseline.frequency_hz - 1) <= FREQUENCY_TOLERANCE
            ):
                return part
        return None

    # Channels

    def _get_channels(self) -> list[Channel]:
        """Return a channel for each frequency that has a baseline. Each is created on first use."""
        specimens = self.monitored_specimen.list_frequencies()
        for specimen in specimens:
            if specimen not in self._channels:
                prefix = _get_record_prefix(specimen)
                keys = [key for key in self._unclaimed_records if key.startswith(prefix)]
                records = {key.removeprefix(prefix): self._unclaimed_records.pop(key) for key in keys}
                fit = self._select_fit(self._initial_fit, specimen)
                self._channels[specimen] = Channel(self.settings, specimen, self._sources, fit, records)
        return [self._channels[specimen] for specimen in specimens]

    def _find_channel(self, scan: Envelopes) -> Channel:
        if not self._get_channels():
            raise DataError(self.monitored_specimen.baseline_error or "there is no baseline yet")
        return self._channels[self.monitored_specimen.find_nearest_frequency(scan.frequency_hz)]

    def _get_detector(self, channel: Channel) -> ChangeDetector:
        return channel.tracker.get_detector(
            _share_false_alarm_rate(self.settings.detector, len(self._channels))
        )

    # Steps of an assessment

    def _list_earlier_cracks(self, scans: Sequence[Envelopes]) -> list[Change]:
        """Return the cracks that the rest of the sweep showed. A crack may show at only one frequency."""
        frequencies_hz = {scan.frequency_hz for scan in scans}
        latest_changes = {change.frequency_hz: change for change in self.recent_detections}
        return [
            change
            for frequency_hz, change in latest_changes.items()
            if change.status == "crack" and frequency_hz not in frequencies_hz
        ]

    def _size_crack(
        self, readings: Sequence[ChannelReading], recent_size: Interval | None, *, is_detected: bool
    ) -> Sizing | None:
        """Prefer the wave model. Labelled scans may still size a crack that it describes badly."""
        site_sizing = (
            self.site_sizer.size_cracks(readings, is_detected=is_detected) if self.site_sizer else None
        )
        if site_sizing and (site_sizing.is_surface_change or site_sizing.is_accurate):
            return site_sizing
        growths = [
            (model.grid, reading.growth)
            for reading in readings
            if reading.growth and (model := reading.channel.sizer.get_sizing_model())
        ]
        if not growths:
            return site_sizing
        growth = fuse_estimates(growths, recent_size)
        if site_sizing and not is_good_fit(growth):
            return site_sizing
        origin_mm = self.monitored_specimen.origin_mm
        return Sizing(replace(growth, size=growth.size.shift_by(origin_mm)) if origin_mm else growth)

    def _record_history(self, detection: Change, sizing: Sizing | None, scan_count: int) -> None:
        if sizing and sizing.estimate.is_explained:
            self.recent_sizes.append(
                _shift_interval(sizing.estimate.size, -self.monitored_specimen.origin_mm)
            )
        other_count = len(self._channels) - scan_count
        self.recent_detections = [*self.recent_detections, detection][-other_count:] if other_count else []

    def _compute_recent_size(self) -> Interval | None:
        """Return the median of the recent sizes, which ignores one outlying inspection."""
        if not self.recent_sizes:
            return None
        return Interval(
            *map(
                median,
                zip(*((size.estimate, size.low, size.high) for size in self.recent_sizes), strict=True),
            )
        )


@lru_cache(maxsize=16)
def _share_false_alarm_rate(settings: DetectorSettings, channel_count: int) -> DetectorSettings:
    return replace(settings, false_alarm_rate=settings.false_alarm_rate / channel_count)


def _select_decisive_readings(readings: list[ChannelReading]) -> list[ChannelReading]:
    """Return the valid readings or, if the inspection is invalid, those that show why."""
    # Swapped cables that show at one frequency are swapped at all of them.
    swapped_readings = [
        reading
        for reading in readings
        if any(fault.cause == "swapped" for fault in reading.comparison.faults)
    ]
    return swapped_readings or [item for item in readings if not item.comparison.invalid_reason] or readings


def _summarize_detection(reading: ChannelReading, result: Detection) -> Change:
    frequency_hz = reading.scan.frequency_hz
    return Change(frequency_hz, result.status, result.evidence, result.reason, result.paths, result.window_us)


def _select_most_severe(changes: Iterable[Change]) -> Change:
    return max(changes, key=attrgetter("severity"))


def _shift_interval(size: Interval, offset_mm: float) -> Interval:
    return Interval(size.estimate + offset_mm, size.low + offset_mm, size.high + offset_mm)


def _combine_fits(fits: Sequence[SizingFit]) -> SizingFit | None:
    return replace(fits[0], others=tuple(fits[1:])) if len(fits) > 1 else next(iter(fits), None)


def _get_record_prefix(specimen: LabelledSpecimen) -> str:
    assert specimen.baseline
    return f"{specimen.baseline.frequency_hz:.0f}/"
