"""Decides when the wave model must be built, and stores which model each inspection used."""

import hashlib

from pydantic import TypeAdapter

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.common.plate_response_cache import load_cached_response, load_plate_response
from lambwatch.daemon.common.simulation_settings import compute_max_crack_mm
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.pipeline.acquisition_settings import AcquisitionGuard
from lambwatch.daemon.pipeline.model_manager import ModelManager
from lambwatch.daemon.pipeline.wave_model_job import WaveModel, WaveModelJob, WaveModelParameters
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.settings import Setting
from lambwatch.models.assessment.site_sizer import SiteSizer
from lambwatch.models.specimen import Specimen

_ADAPTER: TypeAdapter[WaveModelParameters | None] = TypeAdapter(WaveModelParameters | None)
_WAVE_MODEL = Setting("wave-model", _ADAPTER.validate_json)
"""The model in use, if any. The suffix is the scope."""

_DEFAULT_CYCLE_COUNT = 5


def decode_stored_model(
    config: MonitorConfig, parameters_json: str | None
) -> tuple[Specimen, WaveModelParameters] | None:
    """Return the specimen and the parameters of a stored version, or None if it has no wave model."""
    parameters, specimen = _WAVE_MODEL.decode(parameters_json or "null"), _get_modelled_specimen(config)
    return (specimen, parameters) if parameters and specimen else None


def restore_site_sizer(config: MonitorConfig, parameters_json: str | None) -> SiteSizer | None:
    """Return the wave model of a stored version, if there is one. It simulates unless that is cached."""
    if not (stored_model := decode_stored_model(config, parameters_json)):
        return None
    specimen, parameters = stored_model
    return SiteSizer(load_plate_response(specimen, parameters.settings), dict(parameters.updates))


class WaveModelManager:
    """Holds the wave model of a layout that has crack sites. For the pipeline thread.

    It builds nothing itself: the caller runs the result of `create_job` wherever that delays no scan.
    """

    def __init__(
        self,
        config: MonitorConfig,
        store: Store,
        clock: Clock,
        model: ModelManager,
        acquisition: AcquisitionGuard,
        scope: str,
    ) -> None:
        self._config, self._store, self._clock, self._scope = config, store, clock, scope
        self._model, self._acquisition = model, acquisition
        self._specimen = _get_modelled_specimen(config)
        self._key_inputs: tuple[str, list[float], float] | None = None
        self._key: str | None = None
        self._parameters: WaveModelParameters | None = None
        self._site_sizer: SiteSizer | None = None
        self._failed_key: str | None = None
        self._staged_parameters = parameters = store.get_setting(_WAVE_MODEL.with_suffix(scope))
        if (
            self._specimen
            and parameters
            and parameters.key == self._get_key()
            and (response := load_cached_response(self._specimen, parameters.settings))
        ):
            self.apply_model(WaveModel(parameters, response))

    @property
    def is_pending(self) -> bool:
        """Whether the current baseline needs a model that is neither built nor known to be impossible."""
        return self._get_key() not in (None, self._failed_key, self._parameters and self._parameters.key)

    def create_job(self) -> WaveModelJob | None:
        """Return the job that builds the model for the current baseline, or None unless one is pending."""
        if not (self._specimen and self.is_pending and (key := self._get_key())):
            return None
        monitored = self._model.specimen
        cycle_count = round(self._acquisition.get_burst_cycles(monitored) or _DEFAULT_CYCLE_COUNT)
        return WaveModelJob(
            key,
            self._specimen,
            tuple(monitored.list_baselines()),
            monitored.origin_mm,
            max(cycle_count, 1),
            self._compute_max_crack_mm(),
        )

    def apply_model(self, model: WaveModel) -> None:
        """Use `model` from the next inspection on, for as long as the baseline is that of its job."""
        self._parameters = model.parameters
        self._site_sizer = SiteSizer(model.response, dict(model.parameters.updates))

    def record_failure(self, job: WaveModelJob) -> None:
        """Create no further job for the baseline of `job`."""
        self._failed_key = job.key

    def restore_version(self, parameters_json: str) -> None:
        """Use the model of a stored version, for reprocessing. It simulates unless that is cached."""
        self._site_sizer = restore_site_sizer(self._config, parameters_json)
        self._parameters = _WAVE_MODEL.decode(parameters_json) if self._site_sizer else None

    def prepare_inspection(self) -> None:
        """Give the assessor the model that applies to its baseline, and stage a version if that changed."""
        is_valid = self._parameters is not None and self._parameters.key == self._get_key()
        parameters = self._parameters if is_valid else None
        self._model.assessor.site_sizer = self._site_sizer if is_valid else None
        if parameters is not self._staged_parameters:
            content = _ADAPTER.dump_json(parameters).decode()
            self._store.write_buffer.add_version(
                self._scope, "wave-model", self._clock.utc().isoformat(), content
            )
            self._staged_parameters = parameters

    def _get_key(self) -> str | None:
        """Return a digest that changes with the layout or a new baseline, but not with a further label."""
        monitored = self._model.specimen
        if self._specimen is None or monitored.baseline is None:
            return None
        frequencies_hz = [baseline.frequency_hz for baseline in monitored.list_baselines()]
        inputs = monitored.baseline_labels[0].id, frequencies_hz, self._compute_max_crack_mm()
        if inputs != self._key_inputs:
            # The digest is a stored format.
            text = repr((self._config.layout.model_dump_json(), *inputs))
            self._key_inputs, self._key = inputs, hashlib.sha256(text.encode()).hexdigest()[:16]
        return self._key

    def _compute_max_crack_mm(self) -> float:
        return compute_max_crack_mm(self._config.alarms.critical_mm, self._model.specimen.origin_mm)


def _get_modelled_specimen(config: MonitorConfig) -> Specimen | None:
    return config.layout.build_specimen() if config.layout.crack_sites else None
