import pytest

from lambwatch.daemon.analysis.file_summary import summarize_file
from lambwatch.drivers.errors import FormatError

MTS_EXPORT = (
    "MTS793|MPT|ENU|1|2|,|/|:|1|0|0|A\n\nCyclic Acquisition\t\t\tTime:\t12,5\tSec\t1/1/2026 09:00:00\n"
    "Points: \t3\nTime\tAxial Displacement\tAxial Force\tAxial Count\nSec\tmm\tkgf\tcycles\n"
    "1,00000\t0,1000\t100,000\t70\n1,00500\t0,2000\t250,000\t70\n1,01000\t0,3000\t400,000\t71\n"
)


def test_summarize_file_units_row_with_cycles_gives_load_frame_export(tmp_path):
    (tmp_path / "specimen.dat").write_text(MTS_EXPORT)
    summary = summarize_file(tmp_path / "specimen.dat")
    assert summary["load_kn"] == pytest.approx({"min": 0.980665, "max": 3.92266})
    assert (summary["rows"], summary["cycles"]) == (3, {"min": 70, "max": 71})


@pytest.mark.parametrize("export", [MTS_EXPORT, "Time,Axial Force\nSekunde,kgf\n0.1,2\n0.2,3\n"])
def test_summarize_file_force_in_unknown_unit_names_the_units(tmp_path, export):
    (tmp_path / "specimen.dat").write_text(export.replace("kgf", "tonne"))
    with pytest.raises(FormatError, match="no load column: none is in N, kN"):
        summarize_file(tmp_path / "specimen.dat")
