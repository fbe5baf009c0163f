import numpy as np
import pytest

from lambwatch.daemon.analysis.pod.detection_curve import PodAnalysis
from lambwatch.daemon.analysis.pod.inputs import classify_scan_list, read_detection_table
from lambwatch.drivers.errors import FormatError
from support.commands import run_lambwatch_expecting_error, run_lambwatch_json


@pytest.fixture
def table_path(tmp_path):
    rng, rows = np.random.default_rng(0), ["specimen,crack_mm,response,hit", "S0,0,1.5,yes", "S1,0,0.1,no"]
    for specimen_index, gain in enumerate(rng.lognormal(0, 0.2, 12)):
        for size_mm in np.geomspace(0.5, 8, 12):
            response = size_mm / 2 * gain * rng.lognormal(0, 0.1)
            rows.append(f"S{specimen_index},{size_mm:.2f},{response:.4f},{'yes' if response >= 1 else 'no'}")
    (tmp_path / "study.csv").write_text("\n".join(rows))
    return tmp_path / "study.csv"


def test_pod_response_and_hit_fits_agree(table_path):
    (summary,) = run_lambwatch_json(
        "pod", table_path, "--threshold", 1, "--plot", table_path.with_suffix(".png")
    )
    hit_summary = PodAnalysis.from_inspections(read_detection_table(table_path, None, None)).to_dict()
    assert (summary["method"], hit_summary["method"]) == ("responses", "hits")
    assert (summary["a90_mm"], hit_summary["a90_mm"]) == pytest.approx((2.66, 2.66), rel=0.12)
    assert summary["a50_mm"] < summary["a90_mm"] < summary["a90_95_mm"]
    assert (summary["specimens"], summary["false_calls"], summary["sound_inspections"]) == (12, 1, 2)


def test_pod_table_invalid_hit_value_raises(table_path):
    table_path.write_text(table_path.read_text().replace("0.1,no", "0.1,maybe"))
    with pytest.raises(FormatError, match="line 3, column 'hit'"):
        read_detection_table(table_path, None, None)


def test_pod_scan_list_measured_data_with_prior_gives_a90(data):
    scan_list = data / "lap_joints" / "all.csv"
    summary = PodAnalysis.from_inspections(classify_scan_list(scan_list, scan_list)).to_dict()
    assert summary["specimens"] == 5
    # The largest crack is 7.24 mm. Five specimens with six misses do not bound a90.
    assert 0 < summary["a50_mm"] < summary["a90_mm"] < 7.24


def test_pod_a50_above_tested_sizes_is_marked_extrapolated(table_path):
    inspections = read_detection_table(table_path, None, 6.0)
    summary = PodAnalysis.from_inspections(inspections).to_dict()
    assert summary["a50_mm"] > 8
    assert any(note.startswith("a50 is extrapolated") for note in summary["notes"])


def test_pod_table_without_response_column_names_option(table_path):
    table_path.write_text(table_path.read_text().replace("response", "rmsd"))
    with pytest.raises(FormatError, match=r"'rmsd'.* with --response"):
        read_detection_table(table_path, None, 1.0)


def test_pod_invalid_figure_name_is_rejected_before_reading(tmp_path):
    assert "must end in" in run_lambwatch_expecting_error("pod", tmp_path / "absent.csv", "--plot", "pod.jpg")


def test_pod_scan_list_unknown_inspections_give_reason(data):
    notes = classify_scan_list(data / "lap_joints" / "all.csv", None).notes
    assert "baseline" in notes[1]
    assert "--prior" in notes[2]
