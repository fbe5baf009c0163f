"""Assembles the report as one self-contained HTML document."""

import json
from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path

from lambwatch.daemon import __version__
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.config_snapshot import parse_stored_config
from lambwatch.daemon.report import audit_tables
from lambwatch.daemon.report.coverage import MIN_PAUSE_S, PAUSE_FACTOR, compute_coverage
from lambwatch.daemon.report.specimen_report import load_specimen_report
from lambwatch.daemon.report.trends import INDEX_NAMES
from lambwatch.daemon.store.actions import count_actions, list_latest_actions
from lambwatch.daemon.store.chart_queries import InspectionPage, iterate_inspection_pages, list_specimens
from lambwatch.daemon.store.inspections import find_state, sample_states
from lambwatch.daemon.store.listings import count_listed_alerts, list_withdrawals
from lambwatch.daemon.store.queries import require_store
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.store.scan_origin import ScanOrigins
from lambwatch.daemon.store.sequence_position import BLOCK_ACTION
from lambwatch.daemon.store.settings import PURPOSE
from lambwatch.daemon.web.assets import (
    PLOTLY_STYLE_SOURCE,
    compute_hash_source,
    locate_plotly_bundle,
    read_static_file,
)
from lambwatch.daemon.web.history import HistoryIndex
from lambwatch.daemon.web.page_renderer import ROUTINE_ACTIONS
from lambwatch.daemon.web.status_view import find_test_action
from lambwatch.daemon.web.strain_view import ALL_COMPONENTS, load_camera_view
from lambwatch.daemon.web.templating import render_template

_MAX_LISTED_BLOCKS = 50
_EXTERNALLY_DATED_BACKENDS = ("mqtt", "http", "replay")


def build_report(data_directory: Path, now: datetime) -> str:
    """Return the report's HTML. It only reads, so a daemon may be running.

    Raises `StoreError` if there is no store, and `InputError` if the store has no inspection.
    """
    require_store(data_directory)
    store = ReadOnlyStore(data_directory)
    versions = audit_tables.load_config_versions(store)
    if not versions or not (last_state := find_state(store)):
        raise InputError(f"{data_directory}: it holds no inspection yet, so there is nothing to report")
    config, withdrawals = parse_stored_config(json.dumps(versions[-1].content)), list_withdrawals(store)
    indexes = {name: HistoryIndex(store, name) for name in list_specimens(store)}
    purpose = store.get_setting(PURPOSE)
    backends = {version.content["config"].get("array", {}).get("backend") for version in versions}
    coverage = compute_coverage(
        _iterate_and_index_pages(store, last_state.seq, indexes.values()),
        has_external_times=purpose == "replay" or not backends.isdisjoint(_EXTERNALLY_DATED_BACKENDS),
    )
    html = render_template(
        "report.html",
        **_load_inline_assets(),
        now=now,
        version=__version__,
        config=config,
        purpose=purpose,
        first_state=find_state(store, earliest=True),
        last_state=last_state,
        simulated_flags=_collect_simulated_flags(store, versions, last_state.seq),
        test_action=find_test_action(store),
        specimens=[
            load_specimen_report(store, config, name, index, withdrawals) for name, index in indexes.items()
        ],
        index_names=INDEX_NAMES,
        withdrawals=withdrawals,
        has_hidden_crack=bool(versions[-1].content["config"].get("hidden_crack")),
        camera_view=load_camera_view(store, components=ALL_COMPONENTS),
        listed_alerts=audit_tables.list_report_alerts(store),
        alert_count=count_listed_alerts(store),
        coverage=coverage,
        min_pause_s=MIN_PAUSE_S,
        pause_factor=PAUSE_FACTOR,
        deletions=audit_tables.list_deletions(store),
        actions=list_latest_actions(store, audit_tables.MAX_ROWS, excluded_names=ROUTINE_ACTIONS)[::-1],
        action_count=count_actions(store, excluded_names=ROUTINE_ACTIONS),
        load_blocks=list_latest_actions(store, _MAX_LISTED_BLOCKS, names=(BLOCK_ACTION,))[::-1],
        settings=audit_tables.list_settings(versions[-1]),
        config_changes=audit_tables.list_config_changes(versions),
        software_versions=audit_tables.list_software_versions(versions),
    )
    return str(html)


def _iterate_and_index_pages(
    store: ReadOnlyStore, last_seq: int, indexes: Collection[HistoryIndex]
) -> Iterator[InspectionPage]:
    """Yield the inspections up to `last_seq` and add them to `indexes`, so that each is parsed only once."""
    for page in iterate_inspection_pages(store, 1, last_seq):
        for index in indexes:
            index.add_page(page)
        yield page


def _load_inline_assets() -> dict[str, object]:
    """Return the style sheet, the scripts, and a content security policy that allows nothing else."""
    style = read_static_file("style.css")
    scripts = [locate_plotly_bundle().path.read_text(encoding="utf-8"), read_static_file("charts.js")]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(compute_hash_source, scripts))}; "
        f"style-src {compute_hash_source(style)} {PLOTLY_STYLE_SOURCE}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return {"style": style, "scripts": scripts, "policy": policy}


def _collect_simulated_flags(
    store: ReadOnlyStore, versions: list[audit_tables.ConfigVersion], last_seq: int
) -> set[bool]:
    """Return the values of `simulated` that occur. The source of scans can change only with the config."""
    origins = ScanOrigins(store)
    seqs = {last_seq, *(version.after_seq + 1 for version in versions if version.after_seq < last_seq)}
    flags = {origins.is_simulated(seq) for seq in seqs}
    return flags | {True for state in sample_states(store, seqs) if state.simulated}
