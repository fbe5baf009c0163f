"""The online forecast of the cycles or days left until the crack reaches its limit."""

import logging
from collections.abc import Mapping
from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from typing import Any

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.core import Alert, IntervalEstimate, StateMessage
from lambwatch.daemon.messages.forecast import ForecastMessage, TimeInterval, add_days, format_days
from lambwatch.daemon.pipeline.alarm_manager import AlarmManager
from lambwatch.daemon.pipeline.checkpoint import CheckpointManager, ClassificationContext
from lambwatch.daemon.pipeline.coming_loads import build_load_schedule, create_loaded_crack, find_sequence
from lambwatch.daemon.pipeline.forecast_state import AppliedLoads, ForecastState, get_unsized_reason
from lambwatch.daemon.pipeline.growth_prior import GrowthPrior
from lambwatch.daemon.pipeline.message_headers import HeaderFactory
from lambwatch.daemon.pipeline.unit_of_work import UnitOfWork
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.inspections import iterate_size_history
from lambwatch.daemon.store.sequence_position import SequencePosition
from lambwatch.daemon.store.settings import define_json_setting
from lambwatch.models.errors import DataError
from lambwatch.models.growth import LifeForecast, Population
from lambwatch.models.growth.load_schedule import warm_up_schedule_kernels
from lambwatch.models.growth.rainflow import StrainTotals
from lambwatch.models.intervals import Interval

log = logging.getLogger(__name__)

_FORECAST_STATE = define_json_setting("forecast", ForecastState)

# A token bucket limits the rate of forecasts.
_TOKENS_PER_S, _MAX_TOKENS = 10.0, 30.0
_IDLE_INTERVAL_S = 60.0
"""The interval between forecasts while neither the state nor the cycle count changes."""
_CLEAR_FACTOR = 1.5
"""Hysteresis: the alarm clears at this multiple of `forecast.alert_cycles` or `forecast.alert_days`."""
_MAX_RELOADED_INSPECTIONS = 5000
"""Limits the history that a withdrawal reloads, since that blocks the pipeline."""


class Forecaster:
    """Records every crack size, and computes forecasts and the alarm `forecast:life`.

    It is for the pipeline thread. Without `rate_limited`, every inspection gets a forecast, so that no
    result depends on a clock.
    """

    def __init__(
        self,
        config: MonitorConfig,
        store: Store,
        checkpoints: CheckpointManager,
        headers: HeaderFactory,
        unit_of_work: UnitOfWork,
        alarms: AlarmManager,
        *,
        scope: str,
        rate_limited: bool,
    ) -> None:
        self._config, self._checkpoints, self._headers = config.forecast, checkpoints, headers
        self._unit_of_work, self._alarms, self._rate_limited = unit_of_work, alarms, rate_limited
        self._store = store
        self._limit_mm = self._config.limit_mm or config.alarms.critical_mm
        law, prior_path = self._config.build_law(config.layout, self._limit_mm), self._config.prior
        law.geometry.validate_size(self._limit_mm, "the forecast's limit")
        self._prior = GrowthPrior.from_file(prior_path, law) if prior_path else None
        self._population = self._prior.fit_population() if self._prior else Population(law)
        self._specimen, self._sequence = create_loaded_crack(config, law), find_sequence(config)
        if self._sequence:
            warm_up_schedule_kernels()
        self._setting = _FORECAST_STATE.with_suffix(scope)
        self._state = store.get_setting(self._setting) or ForecastState(exponent=law.exponent)
        self._last_message: ForecastMessage | None = None
        self._tokens, self._last_update_s, self._last_crack_state = _MAX_TOKENS, checkpoints.age_s, ""
        self._last_time = datetime.min.replace(tzinfo=UTC)
        self._has_logged_failure = self._has_unstaged_state = False
        unit_of_work.commit_listeners.append(self._stage_state)

    def add_inspection(
        self,
        state: StateMessage,
        peaks_kn: tuple[float, float] | None,
        *,
        strain_totals: StrainTotals | None = None,
        is_dated: bool = False,
        settings: Mapping[str, str] | None = None,
    ) -> tuple[ForecastMessage | None, list[Alert]]:
        """Add an inspection, and stage and return the new forecast and its alerts.

        The other arguments are the fields of its `InspectionRecord`.
        The forecast is None if it is rate-limited, or unavailable for the same reason as before.
        """
        checkpoint, exponent = self._checkpoints.current, self._config.exponent
        has_new_baseline = self._state.baseline_after_seq != checkpoint.baseline_after_seq
        if has_new_baseline or self._state.exponent != exponent:
            self._state = ForecastState(baseline_after_seq=checkpoint.baseline_after_seq, exponent=exponent)
        alerts = []
        if has_new_baseline or state.state == checkpoint.alarm_rules.confirmed_state == "healthy":
            self._state.discard_sizes()
            alerts = self._alarms.set_alarm("forecast", "life", None)
        self._state.add_inspection(state, AppliedLoads(peaks_kn, strain_totals, is_dated), self._specimen)
        if not self._acquire_token(state):
            return None, alerts
        life, previous = (
            self._compute_life(state, SequencePosition.from_settings(settings or {})),
            self._last_message,
        )
        self._has_unstaged_state = True
        if (
            not life.remaining_cycles
            and previous
            and previous.remaining_life is None
            and previous.reason == life.reason
        ):
            return None, alerts
        self._last_message = message = self._create_message(state, life)
        self._unit_of_work.stage_message("forecast", message)
        return message, alerts + self._update_alarm(message, state)

    def reload_sizes(self) -> None:
        """Rebuild the size history from the stored sizes to which no withdrawn label contributed."""
        after_seq = self._checkpoints.current.baseline_after_seq
        first_seq = max(after_seq, self._store.get_last_seq() - _MAX_RELOADED_INSPECTIONS) + 1
        history = list(iterate_size_history(self._store, first_seq))
        last_sized_state = next(
            (state for state, _, is_valid in history[::-1] if is_valid and not get_unsized_reason(state)),
            None,
        )
        default_loads = AppliedLoads(is_dated=self._state.time is not None)
        self._state = ForecastState(baseline_after_seq=after_seq, exponent=self._config.exponent)
        for state, context_json, is_valid in history:
            context = ClassificationContext.model_validate_json(context_json) if context_json else None
            if state.state == "healthy" and state.alarm is None:
                self._state.discard_sizes()
            self._state.add_inspection(
                state if is_valid else state.model_copy(update={"crack_mm": None}),
                AppliedLoads(context.peaks_kn, context.strain_totals, context.is_dated)
                if context
                else default_loads,
                self._specimen,
            )
            if state is last_sized_state:
                # This records the life that is counted down while later inspections have no size.
                self._compute_life(state, None)
        self._has_unstaged_state = True
        self._stage_state()

    def _stage_state(self) -> None:
        """Encode the history once for each commit, however many forecasts that holds."""
        if self._has_unstaged_state:
            self._unit_of_work.stage_setting(self._setting, self._state)
            self._has_unstaged_state = False

    def _acquire_token(self, state: StateMessage) -> bool:
        """Return whether a forecast is due for `state`, and if so consume a token."""
        now_s, previous = self._checkpoints.age_s, self._last_message
        elapsed_s = now_s - self._last_update_s
        tokens = min(self._tokens + _TOKENS_PER_S * elapsed_s, _MAX_TOKENS)
        if self._rate_limited and previous:
            has_new_state = state.state != self._last_crack_state
            can_forecast = previous.remaining_life is not None or not self._state.get_unsized_reason(state)
            # Scans that were held back arrive together, but their own times are far apart.
            has_new_time = self._state.is_in_days and state.time - self._last_time >= timedelta(
                seconds=_IDLE_INTERVAL_S
            )
            has_advanced = can_forecast and (state.cycle != previous.cycle or has_new_time)
            # A change of state may overdraw the bucket, so that its forecast is not delayed.
            min_tokens = 1 - _MAX_TOKENS if has_new_state else 1
            if tokens < min_tokens or not (has_new_state or has_advanced or elapsed_s >= _IDLE_INTERVAL_S):
                return False
        self._tokens, self._last_update_s, self._last_crack_state = tokens - 1, now_s, state.state
        self._last_time = state.time
        return True

    def _compute_life(self, state: StateMessage, position: SequencePosition | None) -> LifeForecast:
        """Return a failure as the forecast's reason, because it must not fail the inspection."""
        try:
            prior, population, load_scale = self._prior, self._population, 1.0
            if has_other_unit := prior is not None and prior.is_in_days != self._state.is_in_days:
                prior, population = None, Population(population.law)
            if prior and prior.has_loads and not self._state.get_unsized_reason(state):
                load_scale = self._state.unit_kn or prior.get_common_load()
            schedule = build_load_schedule(self._sequence, position) if self._sequence and position else None
            life = self._state.update_life(
                state, self._limit_mm, population, load_scale, self._specimen, schedule
            )
            if has_other_unit and not self._state.get_unsized_reason(state):
                unit = "dates" if self._state.is_in_days else "cycles"
                return life.add_caveat(f"forecast.prior is not used, because it has no {unit}")
            return life
        except InputError:
            return LifeForecast(
                None, "the loads in forecast.prior vary, and no frame reports this structure's load"
            )
        except Exception as error:
            if not (self._has_logged_failure or isinstance(error, DataError)):
                log.exception("the forecast failed at inspection %d", state.seq)
                self._has_logged_failure = True
            return LifeForecast(None, f"the forecast failed: {error}")

    def _create_message(self, state: StateMessage, life: LifeForecast) -> ForecastMessage:
        cycle, time, remaining = self._state.cycle, self._state.time, life.remaining_cycles
        rate = None if life.rate_mm_per_cycle is None else float(f"{life.rate_mm_per_cycle:.4g}")
        fields: dict[str, Any] = dict.fromkeys(
            ["cycles_left", "cycle_at_limit", "next_inspection_cycle", "mm_per_cycle"]
        )
        if remaining and cycle is None and time:
            fields |= {
                "days_left": IntervalEstimate.from_interval(remaining),
                "time_at_limit": TimeInterval.from_days(time, remaining),
                "next_inspection_time": add_days(time, remaining.low / self._config.inspections),
                "mm_per_day": rate,
            }
        elif remaining:
            fields |= {"cycles_left": _round_cycles(remaining, offset=0), "mm_per_cycle": rate}
            if cycle is not None:
                fields["cycle_at_limit"] = _round_cycles(remaining, offset=cycle)
                fields["next_inspection_cycle"] = cycle + int(remaining.low / self._config.inspections)
        return ForecastMessage(
            **self._headers.create_header(),
            **fields,
            seq=state.seq,
            cycle=cycle,
            limit_mm=self._limit_mm,
            reason=life.reason,
            specimen=state.specimen,
        )

    def _update_alarm(self, forecast: ForecastMessage, state: StateMessage) -> list[Alert]:
        """Raise or clear the alarm. An unavailable forecast leaves it unchanged."""
        threshold = self._config.alert_days if forecast.days_left else self._config.alert_cycles
        if (life := forecast.remaining_life) is None or threshold <= life.low < _CLEAR_FACTOR * threshold:
            return []
        amount = f"{format_days(life.low)} days" if forecast.days_left else f"{life.low:,.0f} cycles"
        reason = f"as few as {amount} may be left to {self._limit_mm:g} mm"
        return self._alarms.set_alarm("forecast", "life", reason if life.low < threshold else None, state)


def _round_cycles(cycles: Interval, *, offset: int) -> IntervalEstimate:
    estimate, low, high = (offset + round(bound) for bound in astuple(cycles))
    return IntervalEstimate(estimate=estimate, low=low, high=high)
