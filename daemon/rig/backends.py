"""Creates the instrument backends that the config selects.

Backends that `lambwatch stop` does not need are imported on use, so that it starts quickly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.array import AcquisitionConfig, ArrayConfig, SimulatedArrayConfig
from lambwatch.daemon.config.camera import CameraConfig
from lambwatch.daemon.config.frame import FrameConfig, InstronFrameConfig
from lambwatch.daemon.config.hidden_crack import HiddenCrackConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.store.scan_origin import may_be_simulator
from lambwatch.drivers.camera import Camera
from lambwatch.drivers.errors import DriverError
from lambwatch.drivers.frame import DrivenFrame, LoadFrame, Permit
from lambwatch.drivers.instron import InstronFrame
from lambwatch.drivers.instron.export_cycle_counter import CycleCheckpoint
from lambwatch.drivers.link import Link
from lambwatch.drivers.pzt import PztArray, Scan
from lambwatch.drivers.scpi import ScpiArray
from lambwatch.drivers.scpi.array import is_simulator_identity
from lambwatch.drivers.scpi.scope import IDENTITY as SCOPE_IDENTITY
from lambwatch.drivers.sweep_array import SweepArray

if TYPE_CHECKING:
    from lambwatch.daemon.inputs.input_set import InputSet
    from lambwatch.daemon.store.acquisition_progress import StoredCycleCount
    from lambwatch.drivers.file_io.directory_watcher import SavedFile
    from lambwatch.simulators import Specimen

_POLL_INTERVALS_S = {"export": 0.5, "simulator": 0.02}
_TIMEOUT_PER_WAVEFORM_S = 1.0
_BAR_VIEW_LENGTH_TO_THICKNESS = 2.5
_BAR_VIEW_MIN_PIXEL_COUNT = 625


@runtime_checkable
class FileBackedArray(Protocol):
    """An array that reads the scan files which other software saves, at that software's rate."""

    @property
    def backlog(self) -> int:
        """The number of files that have not been read yet."""

    async def read_next_scans(self) -> tuple[tuple[Scan, ...], tuple[SavedFile, ...]]:
        """Return the next scan of each burst frequency, and the identities of their files."""


@dataclass(frozen=True)
class Rig:
    """The instruments of one structure, and their timing limits."""

    array: PztArray
    frame: LoadFrame | None = None
    camera: Camera | None = None
    poll_interval_s: float = 0.2
    """The minimum interval between two polls of the frame."""
    scan_timeout_s: float = 90.0
    """The timeout of one scan at each frequency."""
    image_timeout_s: float = 60.0
    """The timeout of one image, which applies even if the camera's own timeout fails."""
    is_file_based: bool = False
    """The scans come from files, so acquisition can wait for the analysis."""
    frequency_count: int = 1
    """The number of burst frequencies that successive scans cycle through."""
    inputs: InputSet | None = None
    """The measurements from MQTT and Modbus that are added to each inspection."""
    connected_instruments: set[str] = field(default_factory=set)
    """Contains "array" and "camera" once connected. A failure removes "array"; a camera reconnects itself."""

    @cached_property
    def file_backed_array(self) -> FileBackedArray | None:
        """The array, if it is file-backed. It is cached, because a protocol check is slow."""
        return self.array if isinstance(self.array, FileBackedArray) else None


def create_rig(
    config: Config,
    clock: Clock,
    stored_count: StoredCycleCount | None = None,
    consumed_files: Sequence[SavedFile] = (),
) -> Rig:
    """Create the instruments, unconnected and with the frame unarmed.

    `stored_count` and `consumed_files` resume the cycle count and the scan files of an earlier run.
    """
    from lambwatch.daemon.rig.simulated_history import restore_load_history
    from lambwatch.daemon.rig.simulated_specimen import build_plate
    from lambwatch.daemon.store.acquisition_progress import StoredCycleCount
    from lambwatch.simulators import Specimen

    array, frame, camera = config.array, config.frame, config.camera
    stored_count = stored_count or StoredCycleCount()
    specimen = Specimen()
    if isinstance(array, SimulatedArrayConfig):
        specimen = Specimen(array.seed, build_plate(config.layout, array.acquisition.paths))
    if config.fatigue and frame and frame.backend == "simulator":
        restore_load_history(specimen, config.data_dir, config.fatigue, stored_count.cycle)
    sweep = array.acquisition.split_sweep() if isinstance(array, AcquisitionConfig) else ()
    waveform_count = sum(len(acquisition.paths) * acquisition.averaging for acquisition in sweep)
    return Rig(
        create_array(array, specimen, consumed_files),
        _create_frame(frame, specimen, clock, stored_count) if frame else None,
        _create_camera(camera, specimen, config.hidden_crack) if camera else None,
        poll_interval_s=_get_poll_interval_s(frame) if frame else 0,
        scan_timeout_s=Rig.scan_timeout_s + waveform_count * _TIMEOUT_PER_WAVEFORM_S,
        image_timeout_s=Rig.image_timeout_s + getattr(camera, "timeout_s", 0),
        is_file_based=array.backend in ("acellent", "replay"),
        frequency_count=len(sweep) or 1,
    )


async def detect_simulator(config: ArrayConfig) -> bool | None:
    """Return whether the array is a simulator, or None if a loopback oscilloscope does not answer `*IDN?`."""
    is_candidate = may_be_simulator(config.model_dump())
    if not is_candidate or config.backend != "scpi":
        return is_candidate
    link = Link("the oscilloscope", config.scope.link, SCOPE_IDENTITY)
    try:
        await link.connect()
        return is_simulator_identity(link.identity_reply)
    except DriverError:
        return None
    finally:
        await link.close()


def get_controller_config(config: FrameConfig | None) -> InstronFrameConfig | None:
    """Return `config` if its frame keeps moving without the daemon and another process can stop it."""
    return config if isinstance(config, InstronFrameConfig) else None


def is_in_process_frame(config: FrameConfig | None) -> bool:
    """Return whether the frame is simulated inside the daemon, and so stops when the daemon exits."""
    return config is not None and config.backend == "simulator"


def has_drive_output(config: ArrayConfig) -> bool:
    """Return whether the array has an output that a crashed daemon may have left on."""
    return config.backend in ("scpi", "plugin")


def create_frame_controller(
    config: InstronFrameConfig, cycle: int = 0, quarters: int | None = None
) -> DrivenFrame:
    """Create the Instron driver, resuming at `cycle` and at the controller's quarter-cycle count."""
    return InstronFrame(
        config.link,
        pace_s=config.pace_s,
        counter_wait_s=config.counter_wait_s,
        start_cycle=cycle,
        start_quarters=quarters,
    )


def create_array(
    config: ArrayConfig, specimen: Specimen | None = None, consumed_files: Sequence[SavedFile] = ()
) -> PztArray:
    """Create the PZT array. Only a simulator uses `specimen`, and only Acellent `consumed_files`."""
    match config.backend:
        case "scpi":
            links = {name: getattr(config, name).link for name in ("generator", "scope", "switch")}
            return ScpiArray(config.acquisition, config.wiring.wiring, **links)
        case "acellent":
            from lambwatch.drivers.acellent_folder import AcellentFolder

            return AcellentFolder(
                config.folder,
                consumed_files=consumed_files,
                options=config.build_waveform_options(),
                **config.model_dump(include={"settle_s", "patience_s", "pattern", "files_per_scan"}),
            )
        case "plugin":
            from lambwatch.drivers.pzt_plugins import load_plugin

            return load_plugin(config.name, config.acquisition, **config.options)
        case "mqtt" | "http":
            raise InputError(
                f'array.backend = "{config.backend}" receives scans, and cannot be asked for one'
            )
        case "replay":
            from lambwatch.drivers.replay import ReplayArray

            return ReplayArray(config.scans, config.build_waveform_options())
        case "simulator":
            from lambwatch.daemon.rig.simulated_specimen import build_scenario
            from lambwatch.simulators import SimulatedArray, SimulatorError, Specimen

            specimen, sweep = specimen or Specimen(config.seed), config.acquisition.split_sweep()
            scenario = build_scenario(config.effects, config.seed)
            try:
                arrays = [
                    SimulatedArray.from_acquisition(specimen, step, seed, scenario)
                    for seed, step in enumerate(sweep)
                ]
            except SimulatorError as error:
                raise InputError(f"array: {error}") from None
            return arrays[0] if len(arrays) == 1 else SweepArray(arrays)


def _get_poll_interval_s(config: FrameConfig) -> float:
    return config.pace_s if config.backend == "instron" else _POLL_INTERVALS_S[config.backend]


def _create_frame(
    config: FrameConfig, specimen: Specimen, clock: Clock, stored_count: StoredCycleCount
) -> LoadFrame:
    from lambwatch.drivers.export_frame import ExportFrame
    from lambwatch.simulators import SimulatedFrame

    match config.backend:
        case "instron":
            return create_frame_controller(config, stored_count.cycle, stored_count.quarters)
        case "export":
            resume_mark = stored_count.mark or CycleCheckpoint(stored_count.cycle)
            return ExportFrame(
                config.file, load_column=config.load_column, stale_s=config.stale_s, resume=resume_mark
            )
        case "simulator":
            return SimulatedFrame(specimen, clock.monotonic, config.speed, permit=Permit.OBSERVE)


def _create_camera(config: CameraConfig, specimen: Specimen, bar: HiddenCrackConfig | None) -> Camera:
    from lambwatch.drivers.camera_folder import FolderCamera
    from lambwatch.drivers.camera_genicam import GenicamCamera
    from lambwatch.drivers.camera_opencv import OpenCvCamera
    from lambwatch.simulators import SimulatedCamera
    from lambwatch.simulators.bar_camera import SimulatedBarCamera

    options = config.model_dump(exclude={"backend"})
    match config.backend:
        case "genicam":
            return GenicamCamera(**options)
        case "opencv":
            return OpenCvCamera(config.source, **options)
        case "folder":
            return FolderCamera(**options)
        case "simulator" if bar:
            from lambwatch.daemon.imaging.hidden_crack.simulated_strain import SimulatedBarStrain

            view_size_mm = (bar.width_mm, _BAR_VIEW_LENGTH_TO_THICKNESS * bar.thickness_mm)
            mm_per_px = min(view_size_mm) / _BAR_VIEW_MIN_PIXEL_COUNT
            strain = SimulatedBarStrain(bar, specimen)
            return SimulatedBarCamera(*view_size_mm, strain, specimen.seed, mm_per_px=mm_per_px)
        case "simulator":
            return SimulatedCamera(specimen)
