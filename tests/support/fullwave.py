"""Specimens and independent reference solutions for the full-wave solver's tests and benchmark."""

import json
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh
from scipy.special import hankel2

from lambwatch.models.fullwave import PlateTheory, SolverSettings, basis, simulate_plate
from lambwatch.models.fullwave.planning import Burst
from lambwatch.models.fullwave.plate_theory import Part
from lambwatch.models.fullwave.resolution import Resolution
from lambwatch.models.fullwave.simulation import build_plate_model
from lambwatch.models.specimen import MATERIALS, CrackSite, Hole, Material, Polygon, Pzt, Specimen

ALUMINIUM = MATERIALS["aluminium-6061"]
BURST = Burst(150e3)
SAMPLE_RATE_HZ = 2e6
SETTINGS = SolverSettings.from_bursts([BURST.frequency_hz], 90e-6, max_crack_mm=4)
PAIRS = np.array([(0, 1), (0, 2), (1, 2)])
COUPON = Specimen(
    Polygon.from_size(40, 50),
    2.36,
    ALUMINIUM,
    (Pzt("1", (12, 9), 6.35), Pzt("2", (29, 41), 6.35), Pzt("3", (9, 40), 6.35)),
    crack_sites=(CrackSite("edge", (0, 24), 0),),
)
COUPON_TOML = """[layout]
plate_mm = [40, 50]
thickness_mm = 2.36
material = "aluminium-6061"
pzt_mm = { 1 = [12, 9], 2 = [29, 41], 3 = [9, 40] }
crack_sites = [
    { name = "edge", start_mm = [0, 24], direction_deg = 0 },
    { name = "interior", start_mm = [25, 20], direction_deg = 30 },
]
"""


def synthesize_records(response, spectra, burst=BURST):
    """Return the records for `burst`, over the whole duration of `response`."""
    times_s = np.arange(round(response.settings.duration_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    return response.grid.convolve(spectra, burst.sample(times_s), SAMPLE_RATE_HZ)


def compute_relative_error(records, expected):
    """Return the rms error over the last two axes (paths and samples), relative to `expected`."""
    return np.linalg.norm(records - expected, axis=(-2, -1)) / np.linalg.norm(expected, axis=(-2, -1))


def measure_direct_waves(thickness_mm, diameter_mm, frequency_hz):
    """Return, by mode, the simulated phase velocity in m/s and the far-field amplitude of the direct wave.

    Both come from fitting a Hankel function to two sensors. A short duration makes the frequency's imaginary
    part large enough to suppress the reflections from the edges.
    """
    theory = PlateTheory(ALUMINIUM, thickness_mm)
    size_mm = 8e3 * ALUMINIUM.plate_velocity_m_s / frequency_hz
    distances_mm, direction = size_mm * np.array([0.07, 0.2]), np.array([0.8, 0.6])
    centres_mm = size_mm / 2 + np.r_[0, distances_mm][:, None] * direction - 0.1 * size_mm * direction
    pzts = tuple(
        Pzt(str(index), tuple(centre), diameter_mm) for index, centre in enumerate(centres_mm.tolist())
    )
    settings = SolverSettings.from_bursts([frequency_hz], 4.8 / frequency_hz)
    response = simulate_plate(
        Specimen(Polygon.from_size(size_mm, size_mm), thickness_mm, ALUMINIUM, pzts), settings
    )
    index = np.abs(response.grid.frequencies_hz - frequency_hz).argmin()
    results = {}
    for part in Part:
        wavenumber = theory.compute_wavenumber(part.sensed_mode, response.grid.complex_frequencies_hz[index])
        amplitudes = response.compute_undamaged([(0, 1), (0, 2)])[part, :, index]
        amplitudes /= hankel2(0, wavenumber * distances_mm)
        speed_error = np.angle(amplitudes[1] / amplitudes[0]) / (wavenumber.real * np.ptp(distances_mm))
        speed_m_s = theory.compute_phase_velocity(part.sensed_mode, frequency_hz) * (1 + speed_error)
        results[part.sensed_mode] = float(speed_m_s), abs(amplitudes[1] / np.sqrt(wavenumber))
    return results


def measure_energy_balance(specimen, part):
    """Return the work of PZT 0 over the energy of the plate after the burst, and the error of its record.

    The work is from the solver. The energy and the reference record are from the natural modes of the
    same mesh, assembled here in double precision, each of which keeps its energy exactly.
    """
    specimen = replace(specimen, crack_sites=())
    response = simulate_plate(specimen, SETTINGS)
    spectra = response.compute_undamaged([0, 0])[part]
    times_s = np.arange(round(SETTINGS.duration_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    velocity = synthesize_records(response, 2j * np.pi * response.grid.complex_frequencies_hz * spectra)
    work = (velocity @ BURST.sample(times_s)).item() / SAMPLE_RATE_HZ

    stiffness, mass, load = _assemble_matrices(Resolution(specimen, SETTINGS), part)
    shear_mm_s = 1e3 * specimen.material.shear_velocity_m_s
    eigenvalues, shapes = eigh(stiffness, mass)
    omega, couplings = shear_mm_s * np.sqrt(np.abs(eigenvalues)), (shear_mm_s * load @ shapes) ** 2
    fine_times_s = np.linspace(0, BURST.duration_s, 400, endpoint=False)
    # Modes far above the band only follow the load, and the sampled integral would alias at their frequency.
    omega, couplings = (values[omega < 10 * np.pi * BURST.frequency_hz] for values in (omega, couplings))
    impulses = np.exp(-1j * np.outer(omega, fine_times_s)) @ BURST.sample(fine_times_s) * fine_times_s[1]
    is_free = times_s > BURST.duration_s
    free_record = (couplings * impulses / omega @ np.exp(1j * np.outer(omega, times_s[is_free]))).imag
    record_error = compute_relative_error(
        synthesize_records(response, spectra)[:, is_free], free_record[None]
    )
    return work / (couplings @ np.abs(impulses) ** 2 / 2), record_error


def _assemble_matrices(resolution, part):
    """Return the dense stiffness and mass matrices and the load of PZT 0, at the solver's highest orders."""
    model = build_plate_model(resolution)
    mesh, moduli = model.mesh, resolution.theory.build_stiffness(part)
    order = resolution.choose_orders(part, np.array([SETTINGS.max_frequency_hz])).item()
    edge_orders = resolution.choose_edge_orders(order, mesh.edge_lengths_mm)
    numbering, elements = {}, []
    for triangle, (vertices, edges) in enumerate(zip(mesh.triangles, mesh.triangle_edges, strict=True)):
        keys = {index: ("vertex", vertex) for index, vertex in enumerate(vertices)}
        for start, edge in zip(basis.EDGE_STARTS, edges, strict=True):
            keys |= {start + index: ("edge", edge, index) for index in range(edge_orders[edge] - 1)}
        for index in range(basis.count_interior_functions(edge_orders[edges].max())):
            keys[basis.INTERIOR_START + index] = "interior", triangle, index
        elements.append((list(keys), [numbering.setdefault(key, len(numbering)) for key in keys.values()]))
    count = len(numbering)
    stiffness, mass, load = np.zeros((count, count, 3, 3)), np.zeros((count, count)), np.zeros((count, 3))
    for triangle, (functions, rows) in enumerate(elements):
        chain_rule = np.eye(3)
        chain_rule[1:, 1:] = np.linalg.inv(mesh.jacobians[triangle])
        integrals = basis.get_reference_integrals()[:, :, functions][..., functions]
        integrals *= abs(np.linalg.det(mesh.jacobians[triangle]))
        stiffness[np.ix_(rows, rows)] += np.einsum(
            "fagb,ac,bd,cdij->ijfg", moduli, chain_rule, chain_rule, integrals, optimize=True
        )
        mass[np.ix_(rows, rows)] += integrals[0, 0]
        if 0 in model.rim_loads.get(triangle, {}):
            load[rows, :2] += part.surface_factor * model.rim_loads[triangle][0][0, functions]
    return stiffness.transpose(0, 2, 1, 3).reshape(3 * count, -1), np.kron(mass, np.eye(3)), load.ravel()


def read_reference_plate(path):
    """Return the drawn specimen of a reference plate, its paths, and its responses as drawn at 0 to 20 mm."""
    plate = np.load(path)
    drawing, states = json.loads(str(plate["drawing"])), json.loads(str(plate["states"]))
    *size_mm, thickness_mm = drawing["size_mm"]
    centres_mm, actuator_count = drawing["actuators"] + drawing["sensors"], len(drawing["actuators"])
    specimen = Specimen(
        Polygon.from_size(*size_mm),
        thickness_mm,
        Material(**drawing["material"]),
        tuple(Pzt(str(number), tuple(centre), 6.35) for number, centre in enumerate(centres_mm, 1)),
        tuple(Hole((x, y), diameter) for x, y, diameter in drawing["holes"]),
        crack_sites=tuple(
            CrackSite(f"site-{index}", (x, y), 0 if direction > 0 else 180)
            for index, (x, y, direction) in enumerate(drawing["sites"])
        ),
    )
    pairs = [(a, s) for a in range(actuator_count) for s in range(actuator_count, len(centres_mm))]
    responses = {
        state["cracks"][0][1]: response.astype(float)
        for state, response in zip(states, plate["responses"], strict=True)
        if state["group"] == "nominal"
    }
    return specimen, np.array(pairs), responses
