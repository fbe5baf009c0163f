"""Reads the commissioning figures of a stored baseline. It writes nothing, so a daemon may be running."""

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.pipeline.config_snapshot import create_assessor_settings
from lambwatch.daemon.store.detector_records import load_detector_records
from lambwatch.daemon.store.labels import StoredLabels
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.models.assessment.assessor import Assessor
from lambwatch.models.detection.result import BaselineSummary


def read_baseline_summaries(
    store: StoreReader, config: MonitorConfig, scope: str = ""
) -> dict[float, BaselineSummary]:
    """Return the covered conditions and the sensitivity by burst frequency in Hz; empty without a baseline.

    In the pipeline thread, `Assessor.summarize_baselines` gives the same result without reading the store.
    """
    labels = (label for label in StoredLabels(store, scope) if label.source is None)
    records = load_detector_records(store, scope)
    return Assessor(create_assessor_settings(config), labels, None, records).summarize_baselines()
