"""Measures the Python entry points. Each `prepare` function builds an input and returns the call to time."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from itertools import cycle, islice

import numpy as np

from interfaces_jobs import inputs
from interfaces_jobs.stores import write_long_store, write_short_store
from interfaces_jobs.workspace import SCALES, InputWriter, ResourceUsage, ResultRow, Workspace
from lambwatch.daemon.notebook import DataDirectory, replay
from lambwatch.daemon.provenance import reproduce
from lambwatch.daemon.store import Store
from lambwatch.drivers.formats.dic_field import DicField, read_dic_field
from lambwatch.drivers.images import read_image
from lambwatch.models import MultiFidelityGP
from lambwatch.models.calibration import Chaos, Prior, collocation_points
from lambwatch.models.dic import Correlator, CrackGauge, find_cracks, strain
from lambwatch.models.gp.active import advise, learn
from lambwatch.simulators import Specimen, WaveSimulator

type TimedCall = Callable[[], object]

_REPEAT_DURATION_S = 0.3
_MIN_REPEAT_COUNT, _MAX_REPEAT_COUNT = 2, 200
_PRIORS = [Prior("normal", 0.0, 1.0), Prior("uniform", 1.0, 2.0), Prior("lognormal", 1.0, 0.2)]


def measure_rows(workspace: Workspace) -> Iterator[ResultRow]:
    """Yield a row for each selected entry point."""

    @cache
    def load_image_pair(scale: int) -> list[np.ndarray]:
        directory = workspace.prepare_input(inputs.write_image_pair, scale)
        return [read_image(directory / name) for name in ("reference.tif", "deformed/0.tif")]

    def prepare_correlation(scale: int) -> TimedCall:
        reference, image = load_image_pair(scale)
        return partial(Correlator(reference).correlate, image)

    def prepare_crack_measurement(scale: int) -> TimedCall:
        reference, image = load_image_pair(scale)
        return partial(CrackGauge(reference, inputs.FIELD_OF_VIEW_MM / len(reference)).measure, image)

    def prepare_reproduction(scale: int) -> TimedCall:
        data_directory = workspace.prepare_input(write_short_store, scale) / "data"

        def reproduce_last_inspection() -> object:
            with closing(Store(data_directory, "run", create=True)) as store:
                return reproduce(store, store.get_last_seq())

        return reproduce_last_inspection

    def prepare_replay(scale: int) -> TimedCall:
        directory = workspace.prepare_input(inputs.write_scan_lists, scale)
        return partial(replay, directory / "unlabelled-test.csv", calibration=directory / "labelled.csv")

    def prepare_field_reading(scale: int) -> Callable[[], DicField]:
        directory = workspace.prepare_input(inputs.write_displacement_fields, scale)
        return partial(read_dic_field, directory / "grid.csv")

    def prepare_crack_search(scale: int) -> TimedCall:
        field = prepare_field_reading(scale)()
        return partial(find_cracks, field.x, field.y, field.u, field.v)

    def prepare_store_read(
        write_store: InputWriter, read: Callable[[DataDirectory], object], scale: int
    ) -> TimedCall:
        return partial(read, DataDirectory(workspace.prepare_input(write_store, scale) / "data"))

    long_store, short_store = (write_long_store, "100,000 inspections"), (write_short_store, "100 scans")
    store_reads: list[tuple[str, tuple[InputWriter, str], Callable[[DataDirectory], object]]] = [
        ("read_states", long_store, DataDirectory.read_states),
        ("read_states (last 100)", long_store, lambda store: store.read_states(store.get_last_seq() - 99)),
        ("read_indices (first 100)", long_store, lambda store: store.read_indices(1, 100)),
        ("read_scans", long_store, lambda store: store.read_scans(store.get_last_seq())),
        ("iterate_scans", short_store, lambda store: sum(1 for _ in store.iterate_scans())),
    ]
    gp_size, grid = "26 states, 9 paths", np.linspace(0, 20, 41)
    jobs: list[tuple[str, str, Callable[[int], TimedCall]]] = [
        ("MultiFidelityGP.fit", gp_size, lambda scale: partial(MultiFidelityGP.fit, *_create_gp_data(scale))),
        ("MultiFidelityGP.add (and predict)", gp_size, _prepare_gp_update),
        ("MultiFidelityGP.predict", "200 new points, 9 paths", _prepare_gp_prediction),
        ("MultiFidelityGP.from_dict", gp_size, _prepare_gp_loading),
        ("gp.active.advise", gp_size, lambda scale: partial(advise, _fit_gp(scale), grid, "high")),
        ("gp.active.learn", "a pool of 21, 5 steps", _prepare_active_learning),
        ("Correlator", "1 MP", lambda scale: partial(Correlator, load_image_pair(scale)[0])),
        ("Correlator.correlate", "1 MP", prepare_correlation),
        ("strain", "1 MP", lambda scale: partial(strain, prepare_correlation(scale)())),
        ("CrackGauge.measure", "1 MP", prepare_crack_measurement),
        ("read_dic_field", "40,000 points", prepare_field_reading),
        ("find_cracks", "40,000 points", prepare_crack_search),
        ("notebook.replay", "60 scans, 9 labels", prepare_replay),
        *(
            (f"DataDirectory.{name}", typical_size, partial(prepare_store_read, write_store, read))
            for name, (write_store, typical_size), read in store_reads
        ),
        ("reproduce", "100 scans", prepare_reproduction),
        ("collocation_points", "20 runs", lambda scale: partial(collocation_points, _PRIORS, 3, 20 * scale)),
        ("Chaos.fit", "40 runs", lambda scale: partial(Chaos.fit, _PRIORS, *_create_model_runs(40 * scale))),
        ("Chaos.predict", "1,000 points", _prepare_chaos_prediction),
        ("WaveSimulator.scan", "9 x 4,000 samples", _prepare_scan),
    ]
    for name, typical_size, prepare_call in jobs:
        if workspace.is_selected("python", name):
            yield ResultRow(name, typical_size, *(_measure_call(prepare_call(scale)) for scale in SCALES))


def _measure_call(call: TimedCall) -> ResourceUsage:
    """Return the fastest repeat's times, and the peak allocation of one more, traced call."""
    durations_s: list[tuple[float, float]] = []
    deadline_s = time.perf_counter() + _REPEAT_DURATION_S
    while len(durations_s) < _MIN_REPEAT_COUNT or (
        time.perf_counter() < deadline_s and len(durations_s) < _MAX_REPEAT_COUNT
    ):
        start_wall_s, start_cpu_s = time.perf_counter(), time.process_time()
        call()
        durations_s.append((time.perf_counter() - start_wall_s, time.process_time() - start_cpu_s))
    tracemalloc.start()
    call()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return ResourceUsage(*min(durations_s), peak_bytes / 1e6)


def _compute_indices(sizes_mm: np.ndarray) -> np.ndarray:
    return np.tanh(np.outer(sizes_mm, np.linspace(0.5, 1.5, 9)) / 8)


def _create_gp_data(scale: int) -> tuple[np.ndarray, ...]:
    """Return `x_low`, `y_low`, `x_high` and `y_high`."""
    x_low, x_high = np.linspace(0, 20, 21 * scale), np.repeat(np.linspace(0, 20, 5 * scale), 15)
    noise = np.random.default_rng(0).normal(0, 0.02, (len(x_high), 9))
    return x_low, _compute_indices(x_low), x_high, 1.2 * _compute_indices(x_high) + noise


@cache
def _fit_gp(scale: int) -> MultiFidelityGP:
    return MultiFidelityGP.fit(*_create_gp_data(scale))


def _prepare_gp_loading(scale: int) -> TimedCall:
    return partial(MultiFidelityGP.from_dict, _fit_gp(scale).to_dict())


def _prepare_gp_update(scale: int) -> TimedCall:
    # A copy, since the cached model must not change.
    model = MultiFidelityGP.from_dict(_fit_gp(scale).to_dict())
    *_, x_high, y_high = _create_gp_data(scale)
    return lambda: (model.add(x_high[:1], y_high[:1]), model.predict([4.0]))


def _prepare_gp_prediction(scale: int) -> TimedCall:
    # Two alternating queries bypass the model's cache of the last query.
    model, queries = _fit_gp(1), cycle(np.random.default_rng(0).uniform(0, 20, (2, 200 * scale)))
    return lambda: model.predict(next(queries))


def _prepare_active_learning(scale: int) -> TimedCall:
    x_pool, y_pool, *_ = _create_gp_data(scale)
    *_, x_high, y_high = _create_gp_data(1)
    return lambda: list(islice(learn(MultiFidelityGP.fit(None, None, x_high, y_high), x_pool, y_pool), 5))


def _create_model_runs(run_count: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).uniform(1, 2, (run_count, 3))
    return x, x[:, 0] ** 2 * x[:, 1] + x[:, 2]


def _prepare_chaos_prediction(scale: int) -> TimedCall:
    return partial(Chaos.fit(_PRIORS, *_create_model_runs(40)).predict, _create_model_runs(1000 * scale)[0])


def _prepare_scan(scale: int) -> TimedCall:
    return WaveSimulator(Specimen(), samples=4000 * scale).scan
