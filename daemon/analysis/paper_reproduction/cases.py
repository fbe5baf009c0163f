"""Simulates the multi-fidelity paper's two experiments as index tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lambwatch.daemon.analysis.index_tables.index_rows import IndexMethod, InspectionScan, compute_index_rows
from lambwatch.daemon.analysis.index_tables.load_reconstruction import reconstruct_load_rows
from lambwatch.daemon.analysis.index_tables.table import IndexTable, Target
from lambwatch.daemon.pipeline.inspection import InspectionRecord, demodulate_scans
from lambwatch.simulators import Plate, Specimen, WaveSimulator

_REPEAT_COUNT = 20
_LOAD_INDEX_METHOD = IndexMethod(raw=True, first_arrival=True)
_RECONSTRUCTION_STEP_KN = 0.5


@dataclass(frozen=True, eq=False)
class ExperimentCase:
    """The data of one experiment.

    Attributes:
        name: "crack" or "load".
        target: The state variable.
        plotted_index: The name of the index that the paper plots.
        high_fidelity_table: The measurements at every state.
        low_fidelity_table: The simulations, or None if they are reconstructed from `repeats`.
        repeats: The scans that `high_fidelity_table` was computed from.
    """

    name: str
    target: Target
    plotted_index: str
    high_fidelity_table: IndexTable
    low_fidelity_table: IndexTable | None = None
    repeats: Sequence[InspectionScan] = ()

    @property
    def states(self) -> list[float]:
        """The distinct measured states, in ascending order."""
        return [float(state) for state in np.unique(self.high_fidelity_table.get_state_values(self.target))]

    def list_other_states(self, states: Sequence[float]) -> list[float]:
        """Return the measured states that are not in `states`."""
        return [state for state in self.states if state not in states]

    def select_high_fidelity(self, states: Sequence[float]) -> IndexTable:
        """Return the high-fidelity rows at `states`."""
        return self.high_fidelity_table.take(
            np.isin(self.high_fidelity_table.get_state_values(self.target), states)
        )

    def get_low_fidelity(self, measured_states: Sequence[float]) -> IndexTable:
        """Return the low-fidelity rows that are available if only `measured_states` were measured."""
        if self.low_fidelity_table is not None:
            return self.low_fidelity_table
        repeats = [repeat for repeat in self.repeats if repeat.conditions.load_kn in measured_states]
        return reconstruct_load_rows(
            repeats, self.repeats[:_REPEAT_COUNT], _LOAD_INDEX_METHOD, _RECONSTRUCTION_STEP_KN, None
        )[0]


def simulate_crack_case(seed: int, method: IndexMethod | None = None) -> ExperimentCase:
    """Simulate measurements of notches of 0 to 20 mm, and low-fidelity simulations up to 14 mm."""
    method = method or IndexMethod()
    measurements, _ = _scan_states(
        WaveSimulator(Specimen(seed), seed), "crack_mm", range(0, 21, 2), _REPEAT_COUNT, method
    )
    simulations, _ = _scan_states(
        WaveSimulator(Specimen(seed), cheap=True), "crack_mm", range(0, 15, 2), 1, method
    )
    return ExperimentCase(
        "crack",
        "crack_mm",
        f"{method.indices[0]}_2-6",
        measurements,
        replace(simulations, is_low_fidelity=~simulations.is_low_fidelity),
    )


def simulate_load_case(seed: int) -> ExperimentCase:
    """Simulate the paper's five loads, and the four between them so that some can always be held out."""
    simulator = WaveSimulator(Specimen(seed, _create_long_plate()), seed)
    measurements, repeats = _scan_states(
        simulator, "load_kn", np.arange(9) * 2.5, _REPEAT_COUNT, _LOAD_INDEX_METHOD
    )
    return ExperimentCase("load", "load_kn", "rmsd_1-6", measurements, None, repeats)


def _create_long_plate() -> Plate:
    """Return the 304.8 mm plate of the load experiment, with the default layout moved to its centre."""
    plate, offset_mm = Plate(), 25.4
    return Plate(
        length_mm=304.8,
        actuators_mm=tuple((x, y + offset_mm) for x, y in plate.actuators_mm),
        sensors_mm=tuple((x, y + offset_mm) for x, y in plate.sensors_mm),
        hole_mm=(plate.hole_mm[0], plate.hole_mm[1] + offset_mm),
    )


def _scan_states(
    simulator: WaveSimulator, target: Target, states: Iterable[float], repeat_count: int, method: IndexMethod
) -> tuple[IndexTable, list[InspectionScan]]:
    """Scan each state `repeat_count` times, and compute the indices with the first state as the baseline."""
    repeats, true_states = [], []
    for inspection_index, state in enumerate(map(float, states)):
        setattr(simulator.specimen, target, state)
        simulator.new_inspection()
        for _ in range(repeat_count):
            record = InspectionRecord((simulator.scan(),), load_kn=simulator.specimen.load_kn)
            repeats.append(
                InspectionScan(demodulate_scans(record.scans, None), record.conditions, inspection_index)
            )
            true_states.append(state)
    index_names = method.get_column_names(simulator.paths)
    rows = [
        np.full(len(index_names), np.nan) if isinstance(row, str) else row
        for row in compute_index_rows(repeats, repeats[:repeat_count], method)
    ]
    return IndexTable.from_columns("simulated", index_names, rows, **{target: true_states}), repeats
