import pytest

from lambwatch.daemon.acquisition.sequence_check import (
    find_sequence_problems,
    list_sequence_notes,
    preview_controlled_steps,
)
from lambwatch.daemon.acquisition.sequence_cursor import select_start_position
from lambwatch.daemon.cli.sequence_files import draw_sequence
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.stress_intensity import LoadedGeometry
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.store.sequence_position import SequencePosition

K_STEP = {"delta_k_mpa_sqrt_m": 8, "until_crack_mm": 9}
OFF_CENTRE_HOLE = {
    "plate_mm": [150, 250],
    "thickness_mm": 2,
    "material": "aluminium-6061",
    "holes": [{"centre_mm": [100, 125], "diameter_mm": 10}],
    "crack_sites": [{"name": "right", "start_mm": [105, 125], "direction_deg": 0}],
}


def create_config(*sequence, **sections):
    fatigue = {"mean_kn": 11, "amplitude_kn": 9, "frequency_hz": 5, "sequence": list(sequence)}
    return Config.model_validate(
        {"data_dir": "data", "array": {"backend": "simulator"}, "fatigue": fatigue} | sections
    )


@pytest.mark.parametrize(
    ("step", "sections", "expected_problem"),
    [
        ({"until_crack_mm": 3}, {}, "needs model.calibration"),
        (K_STEP, {}, "needs forecast.geometry"),
        (K_STEP, {"forecast": {"geometry": "edge", "width_mm": 50}}, "needs layout.thickness_mm"),
        (K_STEP | {"delta_k_mpa_sqrt_m": 3}, {"layout": OFF_CENTRE_HOLE}, "set fatigue.inspection_kn below"),
    ],
)
def test_sequence_that_cannot_run_has_problem_naming_key(step, sections, expected_problem):
    assert expected_problem in find_sequence_problems(create_config(step, **sections))[-1]


@pytest.mark.parametrize(
    ("first_step", "expected_note"),
    [
        ({"delta_k_mpa_sqrt_m": 10, "final_delta_k_mpa_sqrt_m": 8, "until_crack_mm": 4}, None),
        ({"until_crack_mm": 4}, "(item 2) starts above its delta-K"),
        ({"until_crack_mm": 14}, "ends before that, at alarms.critical_mm (10)"),
        ({"cycles": 5000, "max_kn": 8}, "inspections at 11 kN add load cycles"),
    ],
)
def test_sequence_notes_name_probable_mistake(first_step, expected_note):
    config = create_config(first_step, K_STEP, layout=OFF_CENTRE_HOLE)
    notes = list_sequence_notes(config, list(preview_controlled_steps(config)))
    assert expected_note in notes[0] if expected_note else notes == []


def test_loaded_geometry_of_off_centre_hole_uses_full_section():
    specimen = LoadedGeometry.from_config(create_config(K_STEP, layout=OFF_CENTRE_HOLE))
    assert (specimen.geometry.width_mm, specimen.area_mm2) == pytest.approx((100, 300), rel=1e-3)


def test_check_of_valid_sequence_draws_it_beside_config(tmp_path):
    config = create_config(K_STEP, {"hold_s": 5}, {"scan_at_kn": [0, 5]}, layout=OFF_CENTRE_HOLE)
    assert find_sequence_problems(config) == []
    (result,) = draw_sequence(config, tmp_path / "rig.toml", None)
    assert result.detail.startswith("3 steps, from 0 to 20 kN, repeated until the test ends")
    assert (tmp_path / "rig-sequence.png").read_bytes().startswith(b"\x89PNG")


def test_start_step_replaces_position_of_edited_sequence():
    fatigue, stored = create_config({"cycles": 1}, {"cycles": 2}).fatigue, SequencePosition(digest="other")
    assert select_start_position(fatigue, stored, 2).step_index == 1
    with pytest.raises(InputError, match="has 2 steps"):
        select_start_position(fatigue, stored, 3)
