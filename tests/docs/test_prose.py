"""Check that the commands, scripts and link targets that the manual names exist."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from typer.main import get_command

from lambwatch.daemon.cli import app

from .pages import PAGES, ROOT, find_anchors, find_inline_tokens, find_link_targets, get_page_id


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_inline_commands_use_existing_names_and_options(page):
    commands, invalid_spans = get_command(app).commands, []
    for span in (token.content for token in find_inline_tokens(page, "code_inline")):
        # The "lambwatch " prefix is optional. Placeholders such as COMMAND are uppercase and do not match.
        match = re.match(r"(?P<prefix>lambwatch )?(?P<name>[a-z][\w-]*)(?: |$)", span)
        if not match or match["name"] == "lambwatch":
            continue
        if match["name"] in list(commands):
            parameters = commands[match["name"]].params
            options = {name for parameter in parameters for name in parameter.opts + parameter.secondary_opts}
            if set(re.findall(r" (--[\w-]+)", span)) - options - {"--help"}:
                invalid_spans.append(span)
        elif match["prefix"]:
            invalid_spans.append(span)
    assert invalid_spans == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_python_file_paths_exist(page):
    paths = set(re.findall(r"(?<![\w/.-])[a-z_][a-z_0-9/]*\.py\b", page.read_text(encoding="utf-8")))
    directories = ROOT, ROOT / "benchmarks", ROOT / "daemon"
    assert {path for path in paths if not any((parent / path).exists() for parent in directories)} == set()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=get_page_id)
def test_relative_links_resolve_to_files_and_anchors(page):
    broken_links = []
    for link in find_link_targets(page):
        if not (url := urlsplit(link)).scheme:
            target = page.parent / unquote(url.path) if url.path else page
            if not target.exists() or (url.fragment and url.fragment not in find_anchors(target).values()):
                broken_links.append(link)
    assert broken_links == []


def test_readme_links_every_page_in_a_manual_section():
    linked_paths = {ROOT / urlsplit(link).path for link in find_link_targets(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*/*.md")) - linked_paths == set()
