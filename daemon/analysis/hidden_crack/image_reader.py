"""Measures the strain change between image files of an undamaged part and an inspected part."""

from pathlib import Path

from lambwatch.daemon.common.error_context import add_path_to_errors
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.imaging.hidden_crack.strain_measurement import (
    AxialStrainGauge,
    BarImageGeometry,
    compute_median_microstrain,
    subtract_microstrain,
)
from lambwatch.drivers.images import read_image
from lambwatch.models.hidden_crack.bar import Bar
from lambwatch.models.hidden_crack.strain_field import StrainField

# A deep crack can halve the median strain near it, but cannot reduce it to a quarter.
_MIN_MEDIAN_STRAIN_RATIO = 0.25


class StrainImageReader:
    """Measures images against reference images.

    Without `unloaded_path`, `undamaged_path` must show the same part before it cracked, at the same load.
    With it, each part is measured against its own unloaded image, so the two may be different specimens.
    Without `undamaged_path`, the undamaged strain is assumed to be uniform.
    """

    def __init__(
        self,
        bar: Bar,
        geometry: BarImageGeometry,
        undamaged_path: Path | None,
        unloaded_path: Path | None,
        undamaged_unloaded_path: Path | None,
    ) -> None:
        if not (reference_path := unloaded_path or undamaged_path):
            raise InputError("images need a reference image: give --sound or --unloaded")
        if undamaged_unloaded_path and not (undamaged_path and unloaded_path):
            raise InputError("--sound-unloaded needs both --sound and --unloaded")
        self._is_reference_unloaded = unloaded_path is not None
        self._gauge = _create_gauge(bar, geometry, reference_path)
        self._undamaged_field: StrainField | None = None
        if undamaged_path and unloaded_path:
            gauge = (
                _create_gauge(bar, geometry, undamaged_unloaded_path)
                if undamaged_unloaded_path
                else self._gauge
            )
            self._undamaged_field = _measure_strain(gauge, undamaged_path)

    def measure_strain_change(self, path: Path, applied_microstrain: float) -> StrainField:
        """Return the strain in the image at `path` minus the undamaged strain."""
        field = _measure_strain(self._gauge, path)
        if not self._is_reference_unloaded:
            return field
        median_microstrain = compute_median_microstrain(field)
        if median_microstrain < _MIN_MEDIAN_STRAIN_RATIO * applied_microstrain:
            raise InputError(
                f"{path}: the median strain is {median_microstrain:.0f} microstrain, but --microstrain is "
                f"{applied_microstrain:g}; check --unloaded, --axis and --microstrain"
            )
        if self._undamaged_field is None:
            return subtract_microstrain(field, applied_microstrain)
        if self._undamaged_field.microstrain.shape != field.microstrain.shape:
            raise InputError(f"{path}: differs in size from the images of the undamaged part")
        return subtract_microstrain(field, self._undamaged_field.microstrain)


def _create_gauge(bar: Bar, geometry: BarImageGeometry, reference_path: Path) -> AxialStrainGauge:
    with add_path_to_errors(reference_path):
        return AxialStrainGauge(bar, geometry, read_image(reference_path))


def _measure_strain(gauge: AxialStrainGauge, path: Path) -> StrainField:
    with add_path_to_errors(path):
        return gauge.measure_strain(read_image(path))
