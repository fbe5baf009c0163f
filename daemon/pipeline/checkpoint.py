"""The stored state that a pipeline needs, besides its labels, to resume or to reproduce a result."""

from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from lambwatch.daemon.alarms.debounce import Confirmation
from lambwatch.daemon.alarms.registry import AlarmRegistry
from lambwatch.daemon.alarms.rules import AlarmRules
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.messages.core import CrackState
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.settings import define_json_setting
from lambwatch.daemon.store.write_buffer import Write
from lambwatch.models.assessment.assessor import SizingFit
from lambwatch.models.assessment.result import Change
from lambwatch.models.growth.rainflow import StrainTotals
from lambwatch.models.intervals import Interval


class Checkpoint(BaseModel, serialize_by_alias=True, validate_by_name=True):
    """The pipeline state that is written with every commit. The aliases are the stored field names.

    `CheckpointManager` owns the instance. Only `AlarmManager` modifies `alarms` and `alarm_rules`, and only
    `ModelManager` modifies the fields after them.
    """

    age_s: float = 0.0
    """The store's age: the total time for which daemons have run on it."""
    alarms: AlarmRegistry = AlarmRegistry()
    alarm_rules: Annotated[AlarmRules, Field(alias="findings")] = AlarmRules()
    is_baseline_ready: Annotated[bool, Field(alias="ready")] = False
    """The baseline is complete, and no more unlabelled inspections are added to it."""
    baseline_block_reason: Annotated[str | None, Field(alias="withheld")] = None
    """If set, no baseline is trained on unlabelled inspections, because the structure may be cracked."""
    last_training_s: Annotated[float | None, Field(alias="learnt_s")] = None
    """The store's age when the last unlabelled inspection was added to the baseline."""
    origin_mm: float = 0.0
    """The known crack size of the inspections that the baseline is trained on."""
    baseline_after_seq: Annotated[int, Field(alias="baseline_after")] = 0
    """The last inspection before the latest `rebaseline`."""
    recent_sizes: Annotated[list[Interval], Field(alias="recent")] = []
    """A copy of the assessor's recent size estimates, from which they are restored."""
    recent_detections: list[Change] = []
    """Likewise, its results at the other frequencies of a sweep that has one in each inspection."""
    is_first_sweep: bool = False
    """No frequency has occurred twice since the baseline was started, so a new one may still join it."""

    def copy_for_withdrawal(self) -> Checkpoint:
        """Return the state after a label is withdrawn: without the sizes that the label may have caused."""
        checkpoint = self.model_copy(update={"recent_sizes": [], "recent_detections": []}, deep=True)
        # This limits only the votes. The alarm stays latched.
        checkpoint.alarm_rules.crack.limit_level(1)
        checkpoint.alarm_rules.is_current = False
        return checkpoint

    def copy_for_rebaseline(self, crack_mm: float, after_seq: int) -> Checkpoint:
        """Return the state for a new baseline with a crack of `crack_mm`. Active alarms stay active."""
        rules = self.alarm_rules.model_copy(
            update={"crack": Confirmation(), "is_current": False, "is_provisional": False}, deep=True
        )
        return Checkpoint(
            alarms=self.alarms.model_copy(deep=True),
            alarm_rules=rules,
            origin_mm=crack_mm,
            baseline_after_seq=after_seq,
        )


class ClassificationContext(BaseModel, serialize_by_alias=True, validate_by_name=True):
    """The inputs to a classification that come from earlier inspections. It is stored with the result."""

    scope: str = ""
    hysteresis_state: Annotated[CrackState, Field(alias="held")]
    recent_sizes: Annotated[list[Interval], Field(alias="recent")]
    peaks_kn: tuple[float, float] | None = None
    """The maximum and minimum load, for the forecast."""
    strain_totals: StrainTotals | None = None
    is_dated: bool = False
    is_late: bool = False
    """As in `InspectionRecord`. Releases up to 0.3.0 stored none of these three."""
    detection: Change | None = None
    """The change detectors' result. Releases up to 0.3.0 did not store one."""


class StoredFit(BaseModel):
    """The sizing model's hyperparameters, as written after every refit."""

    kind: str
    fit: SizingFit | None

    def get_fit(self, model_kind: str) -> SizingFit | None:
        """Return the fit, or None if it is of another kind of model."""
        return self.fit if model_kind == self.kind else None


CHECKPOINT = define_json_setting("checkpoint", Checkpoint)
"""The suffix is the scope."""
FIT = define_json_setting("fit", StoredFit)
"""The suffix is the scope."""


class CheckpointManager:
    """Loads, holds and serializes the checkpoint of one `scope`, and measures the store's age."""

    def __init__(self, store: Store, clock: Clock, scope: str) -> None:
        self._store, self._clock, self._setting = store, clock, CHECKPOINT.with_suffix(scope)
        self._checkpoint = store.get_setting(self._setting) or Checkpoint()
        self._epoch_s = clock.monotonic() - self._checkpoint.age_s

    @property
    def current(self) -> Checkpoint:
        """The checkpoint. Keep no reference to it, because `commit_checkpoint` replaces it."""
        return self._checkpoint

    @property
    def age_s(self) -> float:
        """The store's age now. It does not advance while no daemon runs."""
        return self.get_age_at(self._clock.monotonic())

    def get_age_at(self, monotonic_s: float) -> float:
        return monotonic_s - self._epoch_s

    def stage_checkpoint(self) -> None:
        """Add the current checkpoint to the next transaction."""
        self._checkpoint.age_s = self.age_s
        self._store.write_buffer.set_setting(self._setting, self._checkpoint)

    def commit_checkpoint(self, checkpoint: Checkpoint, *writes: Write) -> None:
        """Commit `checkpoint` with `writes`, then make it current. A `StoreError` changes nothing."""
        checkpoint.age_s = self.age_s
        write_checkpoint = partial(self._store.set_setting, self._setting, checkpoint)
        self._store.write_buffer.commit(*writes, write_checkpoint)
        self._checkpoint = checkpoint
