"""Runs all the inputs of one structure, raises their alarms, and adds their values to inspections."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config.inputs import InputName, InputsConfig
from lambwatch.daemon.config.mqtt import MqttConfig
from lambwatch.daemon.inputs.channel import InputChannel
from lambwatch.daemon.inputs.modbus_source import create_pollers
from lambwatch.daemon.inputs.mqtt_source import InputSubscriber
from lambwatch.daemon.inputs.strain_counting import StrainCounter, run_strain_counter
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.runtime.monitor import JobRunner, StatusReporter

FIRST_SAMPLE_TIMEOUT_S = 3.0

_HEALTH_CHECK_INTERVAL_S = 0.25


class InputSet:
    """The configured inputs. For the event loop. Raises `InputError` if one needs a missing package."""

    def __init__(self, config: InputsConfig, mqtt_config: MqttConfig, clock: Clock) -> None:
        self.channels: dict[InputName, InputChannel] = {
            name: InputChannel(name, input_config, clock) for name, input_config in config.by_name.items()
        }
        """Use `channels[name].add_listener` to receive every sample of an input."""
        mqtt_channels = [channel for channel in self.channels.values() if channel.config.topic]
        self.subscriber = InputSubscriber(mqtt_config, mqtt_channels, clock) if mqtt_channels else None
        """The caller runs it, because only the caller knows the broker's address."""
        self.pollers = create_pollers(list(self.channels.values()))
        self._strain_counter: StrainCounter | None = None

    def add_values(
        self, record: InspectionRecord, time_s: float, uncertainty_s: float = 0.0
    ) -> InspectionRecord:
        """Return `record` with the values that the inputs had at the monotonic time `time_s`.

        The scans may be up to `uncertainty_s` older than that. An input is unknown if this exceeds its
        `stale_s`. A temperature input replaces the scans' own readings even if it is unknown, because
        switching between two thermometers would look like a change of temperature.
        """
        if not self.channels:
            return record
        values = {
            name: value
            for name, channel in self.channels.items()
            if uncertainty_s <= channel.config.stale_s and (value := channel.find_value(time_s)) is not None
        }
        if "temperature_c" in self.channels:
            scans = tuple(replace(scan, temperature_c=values.get("temperature_c")) for scan in record.scans)
            record = replace(record, scans=scans, temperature_c=values.get("temperature_c"))
        return replace(
            record,
            load_kn=values.get("load_kn", record.load_kn),
            strain_microstrain=values.get("strain_microstrain", record.strain_microstrain),
            strain_totals=self._strain_counter.compute_totals() if self._strain_counter else None,
            cycle=round(values["cycle"]) if "cycle" in values else record.cycle,
        )

    async def wait_for_first_samples(self, timeout_s: float = FIRST_SAMPLE_TIMEOUT_S) -> None:
        """Wait until every input has a sample, or for `timeout_s`."""
        has_new_sample = asyncio.Event()
        for channel in self.channels.values():
            channel.add_listener(lambda _: has_new_sample.set())
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not all(channel.has_sample for channel in self.channels.values()):
                    await has_new_sample.wait()
                    has_new_sample.clear()

    def get_problem(self, channel: InputChannel) -> str | None:
        """Return the reason why the value of `channel` is unknown, including a broker outage."""
        if channel.config.topic and self.subscriber and self.subscriber.connection_error:
            channel.source_error = self.subscriber.connection_error
        return channel.get_problem()

    @asynccontextmanager
    async def run(self, status: StatusReporter) -> AsyncIterator[None]:
        """Poll the Modbus inputs, and keep the alarm `equipment:NAME` active while an input is unknown."""
        coroutines = [poller.run() for poller in self.pollers]
        if self.channels:
            coroutines.append(self._report_health(status))
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    @asynccontextmanager
    async def count_strain(self, jobs: JobRunner, exponent: float) -> AsyncIterator[None]:
        """Rainflow-count the strain input, if there is one, for the Paris exponent `exponent`."""
        if channel := self.channels.get("strain_microstrain"):
            async with run_strain_counter(channel, jobs, exponent) as self._strain_counter:
                yield
        else:
            yield

    async def _report_health(self, status: StatusReporter) -> None:
        first_problems: dict[InputName, str | None] = {}
        while True:
            for name, channel in self.channels.items():
                # An outage keeps its first reason, because each changed reason would cost a commit.
                problem = self.get_problem(channel)
                first_problems[name] = problem = problem and (first_problems.get(name) or problem)
                # An alarm of the last run stays active until there is a valid value.
                if problem or channel.has_sample:
                    status.report_instrument_health(name, problem)
            await asyncio.sleep(_HEALTH_CHECK_INTERVAL_S)
