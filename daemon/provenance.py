"""Reproduces a stored result.

A classification is a function of the raw scans, the labels in use at the time, the config, the fit, the wave
model and the
inspection's stored context. The context includes the change detectors' result, which depends on every
earlier scan; `lambwatch reprocess` computes that again too.
"""

from lambwatch.daemon.alarms.classification import Classification, classify_state
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.pipeline.checkpoint import ClassificationContext, StoredFit
from lambwatch.daemon.pipeline.config_snapshot import create_assessor_settings, parse_stored_config
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.preprocessing import preprocess_record
from lambwatch.daemon.pipeline.wave_model_manager import restore_site_sizer
from lambwatch.daemon.store.labels import StoredLabels
from lambwatch.daemon.store.raw_codec import decode_scan
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.versions import find_version_json
from lambwatch.models.assessment.assessor import Assessor


def reproduce(store: StoreReader, seq: int) -> Classification:
    """Classify inspection `seq` again, from its raw scans or, if retention deleted them, its envelopes.

    `store` is a `DataDirectory` or a `Store`.
    Raises `InputError` if neither is stored, or the inspection was not compared with a baseline.
    """
    # SQLite would bind a NumPy integer, such as a DataFrame's `seq`, as a blob.
    seq = int(seq)
    state_json, context_json, packed_envelopes = store.get_inspection(seq) or (None, None, None)
    if not (state_json and context_json and packed_envelopes):
        raise InputError(f"the store holds no scan of inspection {seq} that was compared with a baseline")
    state, context = (
        StateMessage.model_validate_json(state_json),
        ClassificationContext.model_validate_json(context_json),
    )
    if (config_json := find_version_json(store, "config", context.scope, seq)) is None:
        raise InputError(f"the store holds no config for inspection {seq}")
    config = parse_stored_config(config_json)

    fit_json = find_version_json(store, "fit", context.scope, seq)
    fit = StoredFit.model_validate_json(fit_json).get_fit(config.model.kind) if fit_json else None
    assessor = Assessor(
        create_assessor_settings(config), StoredLabels(store, context.scope).iterate_active_at(seq), fit
    )
    assessor.recent_sizes.extend(context.recent_sizes)
    assessor.site_sizer = restore_site_sizer(
        config, find_version_json(store, "wave-model", context.scope, seq)
    )

    scans = tuple(decode_scan(data) for data in store.get_raw_data(seq, "scan"))
    record = InspectionRecord(
        scans,
        load_kn=state.load_kn,
        envelopes=None if scans else packed_envelopes,
        temperature_c=state.temperature_c,
        strain_microstrain=state.strain_microstrain,
    )
    preprocessed_scan = preprocess_record(record, assessor.monitored_specimen)
    assessment = assessor.assess_sweep(
        preprocessed_scan.sweep, preprocessed_scan.conditions, detection=context.detection
    )
    return classify_state(assessment, context.hysteresis_state, config.alarms)
