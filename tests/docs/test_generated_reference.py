"""Check that the generated reference pages and schemas match the code."""

import runpy

from .pages import ROOT


def test_generated_files_match_code():
    generator = runpy.run_path(ROOT / "docs" / "generate_reference.py")
    stale_files = [
        path
        for path, expected_text in generator["generate_files"]().items()
        if (ROOT / "docs" / path).read_text(encoding="utf-8") != expected_text
    ]
    assert stale_files == [], f"regenerate them with `{generator['COMMAND']}`"
