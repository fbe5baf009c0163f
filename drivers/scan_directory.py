"""The inspections of a directory, a glob pattern or one waveform file, for which there is no scan list."""

import glob
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.directory_listing import build_natural_sort_key, list_file_names
from lambwatch.drivers.file_io.text import split_sheet_name
from lambwatch.drivers.formats.joining import find_name_stems, get_part_key, have_matching_names
from lambwatch.drivers.formats.options import DEFAULT_OPTIONS, WaveformOptions
from lambwatch.drivers.formats.registry import WAVEFORM_SUFFIXES
from lambwatch.drivers.inspection import Inspection, read_shared_file
from lambwatch.drivers.waveforms import select_parts

log = logging.getLogger(__name__)

_MAX_NAMES_IN_MESSAGE = 5
_SAMPLED_FILE_COUNT = 32


def is_directory_or_pattern(source: Path | str) -> bool:
    """Return whether `source` is a directory, or is a glob pattern and not the name of a file."""
    # The functions of os.path return False for a name that is too long.
    is_file = os.path.isfile(split_sheet_name(Path(source))[0])  # noqa: PTH113
    is_pattern = glob.escape(str(source)) != str(source) and not is_file
    return is_pattern or os.path.isdir(source)  # noqa: PTH112


def find_waveform_files(source: Path) -> list[Path]:
    """Return the files of a directory or glob pattern in natural order. Raises `FormatError` if none."""
    if os.path.isdir(source):  # noqa: PTH112
        names = list_file_names(source, ("",))
        paths = [source / name for name in names if name.lower().endswith(WAVEFORM_SUFFIXES)]
        if paths and (other_names := sorted(names - {path.name for path in paths})):
            examples = ", ".join(other_names[:_MAX_NAMES_IN_MESSAGE])
            log.warning(
                "%s: %d of its entries are skipped as not waveform files: %s",
                source,
                len(other_names),
                examples,
            )
    else:
        matches = glob.glob(str(source), recursive=True)  # noqa: PTH207 - Path.glob rejects an absolute pattern
        paths = [Path(match) for match in matches if os.path.isfile(match)]  # noqa: PTH113
    if not paths:
        raise FormatError(
            f"{source}: no waveform file found; give a pattern such as 'DIR/**/*.csv', or a scan list: "
            "a CSV with the column 'file', and 'crack_mm' where the size is known"
        )
    return sorted(paths, key=lambda path: build_natural_sort_key(str(path)))


def list_inspections(paths: Sequence[Path], options: WaveformOptions) -> tuple[Inspection, ...]:
    """Return an unlabelled inspection for each record of each of `paths`. Raises `FormatError`.

    Files that each hold one channel or path are joined if their names differ only in its number.
    """
    first_file = read_shared_file(paths[0])
    groups: list[tuple[tuple[Path, ...], WaveformOptions]]
    # Only the first file is read here, unless it shows that the others have to be.
    if first_file.record_count > 1 and options.record is None:
        groups = [
            ((path,), replace(options, record=index + 1))
            for path in paths
            for index in range(read_shared_file(path).record_count)
        ]
    elif len(first_file.recordings[0].channels) == 1:
        groups = [(group, options) for group in _group_files(paths, options)]
    else:
        groups = [((path,), options) for path in paths]
    return tuple(
        Inspection(
            *(files, None, None, None, None, None, None),
            line=number,
            options=() if file_options == DEFAULT_OPTIONS else (file_options,) * len(files),
        )
        for number, (files, file_options) in enumerate(groups, 1)
    )


def _group_files(paths: Sequence[Path], options: WaveformOptions) -> list[tuple[Path, ...]]:
    """Return the files of each scan."""

    def read_key(path: Path) -> frozenset[str]:
        return get_part_key(select_parts(read_shared_file(path), options)[0])

    # Files are joined by name, so the others need not be read twice if one is not named after its channel.
    # If an unsampled file has another channel, that is reported when it is analysed.
    if len(paths) >= 2 * _SAMPLED_FILE_COUNT:
        keys = {path: read_key(path) for path in paths[:: len(paths) // _SAMPLED_FILE_COUNT]}
        if len(set(keys.values())) == 1 and not all(find_name_stems(key, path) for path, key in keys.items()):
            return [(path,) for path in paths]
    paths_by_key: dict[frozenset[str], list[Path]] = {}
    for path in paths:
        paths_by_key.setdefault(read_key(path), []).append(path)
    groups = list(zip(*paths_by_key.values(), strict=False))
    unmatched = [
        group[0] for group in groups if not have_matching_names(dict(zip(paths_by_key, group, strict=True)))
    ]
    unmatched += [path for key_paths in paths_by_key.values() for path in key_paths[len(groups) :]]
    if unmatched:
        contents = "; ".join(", ".join(sorted(key)) for key in list(paths_by_key)[:_MAX_NAMES_IN_MESSAGE])
        raise FormatError(
            f"{unmatched[0]}: the files hold different channels ({contents}), and this one has no match by "
            "name for each; write a scan list in which the files of one scan share a cycle"
        )
    return groups
