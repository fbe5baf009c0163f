"""Compares a config with the stored baseline. It only reads the store, so a daemon may be running."""

from lambwatch.daemon.config import Config
from lambwatch.daemon.pipeline.acquisition_settings import AcquisitionGuard
from lambwatch.daemon.pipeline.inspection import SettingsMismatchError
from lambwatch.daemon.store.labels import StoredLabels
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.store.scan_origin import ScanOrigins
from lambwatch.daemon.store.settings import PURPOSE
from lambwatch.models.assessment.labels import LabelledSpecimen


def find_baseline_mismatch(config: Config, simulated: bool | None) -> str | None:
    """Return why `config` does not fit the baseline in its `data_dir`, or None if it fits or there is none.

    If `simulated` is None, the scans' origin is unknown and only the settings are compared.
    """
    store = ReadOnlyStore(config.data_dir, missing_ok=True)
    if store.get_setting(PURPOSE) != "run":
        return None
    specimen = LabelledSpecimen()
    for label in StoredLabels(store, ""):
        if label.source is None:
            specimen.add_label(label)
    array = config.array.model_dump(mode="json")
    guard = AcquisitionGuard(store, "", ScanOrigins(store), array, require_same_origin=True)
    if simulated is None:
        simulated = bool(guard.is_store_simulated(specimen))
    try:
        guard.check_settings(specimen, simulated)
    except SettingsMismatchError as error:
        return str(error)
    return None
