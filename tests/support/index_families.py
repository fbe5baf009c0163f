"""Synthetic tables of indices with known states. None is drawn from the models' own priors."""

from dataclasses import dataclass, replace

import numpy as np

from lambwatch.daemon.analysis.index_tables.table import IndexTable

MAX_CRACK_MM, MAX_LOAD_KN = 20, 10


@dataclass(frozen=True)
class TableFamily:
    """The parameters of a random table. Amplitudes are relative to an index's range."""

    index_count: int = 6
    state_count: int = 6
    replicate_count: int = 8
    simulation_count: int = 11
    oscillation_amplitude: float = 0.03
    simulation_bias: float = 0.1
    replicate_sd: float = 0.02
    state_sd: float = 0.01
    common_variance_fraction: float = 0.0
    """The fraction of every error's variance that all the indices have in common."""
    has_growing_noise: bool = False
    uninformative_count: int = 0
    has_mixed_units: bool = False
    """Whether each column has a random unit and offset. A constant column is then added too."""
    simulation_gain: float = 1.0
    missing_fraction: float = 0.0
    specimen_count: int = 1
    load_sensitivity: float = 0.0


FAMILIES = {
    "rising": TableFamily(),
    "rising, no simulation": TableFamily(simulation_count=0),
    "three states": TableFamily(state_count=3),
    "rising and falling": TableFamily(oscillation_amplitude=0.35, state_count=8),
    "one index, no replicates": TableFamily(
        index_count=1, state_count=10, replicate_count=1, simulation_count=0
    ),
    "mixed units, useless and constant columns": TableFamily(
        index_count=2, uninformative_count=8, has_mixed_units=True
    ),
    "useless columns, no replicates": TableFamily(
        index_count=2, uninformative_count=8, state_count=12, replicate_count=1, simulation_count=0
    ),
    "errors shared by all indices": TableFamily(index_count=12, common_variance_fraction=0.9, state_sd=0.02),
    "noise that grows": TableFamily(has_growing_noise=True, replicate_sd=0.05),
    "simulation in other units": TableFamily(simulation_gain=40.0),
    "misleading simulation": TableFamily(simulation_bias=0.8),
    "a third of the cells empty": TableFamily(missing_fraction=0.33, replicate_count=2, state_count=8),
    "a new specimen": TableFamily(specimen_count=5, replicate_count=2, simulation_count=0),
    "crack and load": TableFamily(load_sensitivity=0.3, replicate_count=3),
}


def generate_tables(family, seed, test_row_count=10):
    """Return a training table, and a test table of single rows at random states."""
    rng, index_count = np.random.default_rng(seed), family.index_count

    def draw_oscillation(amplitude):
        frequency, phase = rng.uniform(3, 11, (2, index_count)), rng.uniform(0, 7, (2, index_count))
        return lambda x: (
            amplitude * (np.sin(frequency[0] * x + phase[0]) + np.sin(frequency[1] * x + phase[1]) / 2)
        )

    exponent, saturation = rng.uniform(0.7, 1.6, index_count), rng.uniform(0.5, 2, index_count)
    oscillation = draw_oscillation(family.oscillation_amplitude)
    simulation_bias = draw_oscillation(family.simulation_bias / 2)
    load_slope = rng.normal(0, family.load_sensitivity, index_count)
    simulation_gain = rng.normal(1, 2 * family.simulation_bias, index_count) * family.simulation_gain
    constant_count = int(family.has_mixed_units)
    column_count = index_count + family.uninformative_count + constant_count
    scale = np.ones(column_count)
    if family.has_mixed_units:
        scale = 10 ** rng.uniform(-6, 6, column_count) * rng.choice([-1, 1], column_count)
    offset = rng.normal(0, 300, column_count) * family.has_mixed_units

    def draw_errors(row_count):
        independent_errors = rng.normal(size=(row_count, index_count))
        common_errors = rng.normal(size=(row_count, 1))
        fraction = family.common_variance_fraction
        return np.sqrt(1 - fraction) * independent_errors + np.sqrt(fraction) * common_errors

    def draw_table(crack_mm, load_kn, replicate_count, specimen="", is_simulated=False):
        x = crack_mm[:, None] / MAX_CRACK_MM
        values = np.tanh(saturation * x**exponent) / np.tanh(saturation) + oscillation(x)
        values += load_slope * (load_kn[:, None] / MAX_LOAD_KN) * (1 + x / 2)
        if is_simulated:
            values = (values + simulation_bias(x / 2)) * simulation_gain
        else:
            if family.specimen_count > 1:
                values = values * rng.normal(1, 0.1) * rng.normal(1, 0.08, index_count)
                values += x * draw_oscillation(0.04)(x)
            noise_factor = 0.2 + 1.3 * x.repeat(replicate_count, axis=0) if family.has_growing_noise else 1.0
            values = (values + family.state_sd * draw_errors(len(x))).repeat(replicate_count, axis=0)
            values += family.replicate_sd * noise_factor * draw_errors(len(values))
        noise_columns = rng.normal(size=(len(values), family.uninformative_count))
        values = (
            np.column_stack([values, noise_columns, np.ones((len(values), constant_count))]) + offset
        ) * scale
        values[rng.random(values.shape) < (0 if is_simulated else family.missing_fraction)] = np.nan
        return IndexTable.from_columns(
            "synthetic",
            [f"index_{column}" for column in range(column_count)],
            values,
            crack_mm=crack_mm.repeat(replicate_count),
            load_kn=load_kn.repeat(replicate_count) if family.load_sensitivity else np.nan,
            specimen=specimen,
            is_low_fidelity=is_simulated,
        )

    def build_state_grid(state_count):
        loads_kn = np.linspace(0, MAX_LOAD_KN, 3) if family.load_sensitivity else [0.0]
        return (axis.ravel() for axis in np.meshgrid(np.linspace(0, MAX_CRACK_MM, state_count), loads_kn))

    has_named_specimens = family.specimen_count > 1
    specimens = [f"S{number}" for number in range(family.specimen_count)] if has_named_specimens else [""]
    training_table, *other_tables = (
        draw_table(*build_state_grid(family.state_count), family.replicate_count, name) for name in specimens
    )
    for table in other_tables:
        training_table = training_table.concatenate_rows(table)
    if family.simulation_count:
        simulations = draw_table(*build_state_grid(family.simulation_count), 1, is_simulated=True)
        training_table = training_table.with_low_fidelity_rows(simulations)
    test_states = rng.uniform(0, MAX_CRACK_MM, test_row_count), rng.uniform(0, MAX_LOAD_KN, test_row_count)
    test_table = draw_table(*test_states, 1, "new" if has_named_specimens else "")
    return training_table, replace(test_table, title="test rows")
