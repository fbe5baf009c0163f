"""Joining of the files of one inspection, which may each hold some channels or paths, into whole scans."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.formats.channel_assignment import assign_channels, get_sample_rate_hz
from lambwatch.drivers.formats.channel_names import DRIVE_LABEL, parse_input_number, parse_path_label
from lambwatch.drivers.formats.options import NO_DRIVE, WaveformOptions
from lambwatch.drivers.formats.recording import Channel, Recording, format_channel_names

_RATE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class ScanPart:
    """A recording with the options that apply to it."""

    recording: Recording
    options: WaveformOptions


def get_part_key(part: ScanPart) -> frozenset[str]:
    """Return what `part` holds. Parts with equal keys are repeats, and those with disjoint keys join."""
    if label := _get_channel_label(part):
        return frozenset([label])
    return frozenset(assign_channels(part.recording, part.options).sensors)


def have_matching_names(paths_by_key: Mapping[frozenset[str], Path]) -> bool:
    """Return whether the file names differ only in the channel or path that each holds.

    The keys are from `get_part_key`. ``C1run7.csv`` matches ``C2run7.csv``, but not ``C2run8.csv``.
    """
    return len(paths_by_key) == 1 or bool(set.intersection(*starmap(find_name_stems, paths_by_key.items())))


def find_name_stems(key: frozenset[str], path: Path) -> set[tuple[str, str]]:
    """Return the text before and after each part of `path` that may name the channel or path in `key`."""
    # A file with several paths is usually named after their actuator.
    numbers = re.findall(r"\d+", min(key))[: 2 if len(key) == 1 else 1]
    token, name = r"\D{1,2}0*".join(numbers) or DRIVE_LABEL, str(path).casefold()
    return {(name[: match.start()], name[match.end(1) :]) for match in re.finditer(f"(?=({token}))", name)}


def join_parts(parts: Sequence[ScanPart]) -> list[ScanPart]:
    """Return one part for each repeat of each burst frequency. Raises `FormatError` if the parts conflict."""
    parts_by_frequency: dict[float | None, list[ScanPart]] = {}
    for part in parts:
        parts_by_frequency.setdefault(part.recording.frequency_hz or part.options.frequency_hz, []).append(
            part
        )
    return [joined for group in parts_by_frequency.values() for joined in _join_repeats(group)]


def _get_channel_label(part: ScanPart) -> str | None:
    """Return ``drive`` or the input, such as ``CH2``, if `part` is one channel whose path is not stated."""
    if part.options.paths == (DRIVE_LABEL,):
        return DRIVE_LABEL
    if len(channels := part.recording.channels) > 1 or (
        len(part.options.paths) == 1 and not part.options.drive
    ):
        return None
    if parse_path_label(channels[0].name) == DRIVE_LABEL:
        return DRIVE_LABEL
    return f"CH{number}" if (number := parse_input_number(channels[0].name)) else None


def _join_repeats(parts: list[ScanPart]) -> list[ScanPart]:
    if len(parts) == 1:
        return parts
    parts_by_key: dict[frozenset[str], list[ScanPart]] = {}
    for part in parts:
        parts_by_key.setdefault(get_part_key(part), []).append(part)
    if len(parts_by_key) == 1:
        return parts
    (first_key, first_parts), *_ = parts_by_key.items()
    joined_keys: set[str] = set()
    for key, group in parts_by_key.items():
        if key & joined_keys or len(group) != len(first_parts):
            raise FormatError(
                f"{group[0].recording.source}: its paths ({', '.join(sorted(key))}) differ from those of "
                f"{first_parts[0].recording.source} ({', '.join(sorted(first_key))}) in the same inspection; "
                "files are joined only if they share no path and each has the same number of repeats"
            )
        joined_keys |= key
    return [_join_files(repeat) for repeat in zip(*parts_by_key.values(), strict=True)]


def _join_files(parts: Sequence[ScanPart]) -> ScanPart:
    """Return one part with the channels of all `parts`."""
    first = parts[0]
    rate_hz = get_sample_rate_hz(first.recording, first.options)
    for part in parts[1:]:
        if (
            abs((other_hz := get_sample_rate_hz(part.recording, part.options)) / rate_hz - 1)
            > _RATE_TOLERANCE
        ):
            raise FormatError(
                f"{part.recording.source}: its sample rate is {other_hz:g} Hz, but that of "
                f"{first.recording.source} in the same scan is {rate_hz:g} Hz"
            )
    recording = replace(
        first.recording,
        source=Path(
            " + ".join([str(first.recording.source), *(part.recording.source.name for part in parts[1:])])
        ),
        channels=tuple(channel for part in parts for channel in _label_channels(part)),
        sample_rate_hz=rate_hz,
        notes=tuple(dict.fromkeys(note for part in parts for note in part.recording.notes)),
    )
    # The options of a file that holds one input describe the whole scan.
    input_parts = [part for part in parts if _get_channel_label(part) not in (None, DRIVE_LABEL)]
    options = (
        input_parts[0].options if input_parts else WaveformOptions(frequency_hz=first.options.frequency_hz)
    )
    return ScanPart(recording, options)


def _label_channels(part: ScanPart) -> list[Channel]:
    """Return the channels of `part`, each named by its input, by its path or as the drive."""
    recording, options = part.recording, part.options
    if label := _get_channel_label(part):
        if len(recording.channels) > 1:
            raise FormatError(
                f"{recording.source}: is listed as the drive, but has the channels "
                f"{format_channel_names(recording.channels)}"
            )
        return [replace(recording.channels[0], name=label)]
    assignment = assign_channels(recording, options)
    shared_drive = assignment.drive.samples if assignment.drive else None
    has_own_drives = shared_drive is None and (options.drive or "").casefold() != NO_DRIVE
    return [
        Channel(path, channel.samples, channel.drive_samples if has_own_drives else shared_drive)
        for path, channel in assignment.sensors.items()
    ]
