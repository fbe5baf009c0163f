"""Translate pydantic's validation errors into messages about the keys of a config."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from lambwatch.daemon.config.base import Section
from lambwatch.daemon.config.introspection import (
    get_backend_name,
    get_fields_by_key,
    is_section,
    iterate_tables,
    list_union_members,
)
from lambwatch.daemon.config.root import Config, MonitorConfig

_MAX_LISTED_ERRORS = 200
_MAX_LINE_LENGTH = 1000
_MIN_SIMILARITY = 0.6
_MIN_SIMILARITY_OF_VALID_KEY = 0.8
"""A key of another table is rarely misspelt, and `mean_kn` would be an unsafe suggestion for `max_kn`."""

# What the value must be, by pydantic's error type. The placeholders are keys of the error's context.
_REQUIREMENTS = {
    "bool_type": "true or false",
    "int_type": "an integer",
    "int_parsing": "an integer",
    "int_from_float": "an integer",
    "float_type": "a valid number",
    "float_parsing": "a valid number",
    "finite_number": "a finite number",
    "string_type": "text in quotes",
    "path_type": "a path in quotes",
    "list_type": "a list in square brackets",
    "tuple_type": "a list in square brackets",
    "dict_type": "a table",
    "model_type": "a table",
    "model_attributes_type": "a table",
    "literal_error": "{expected}",
    "greater_than": "above {gt:.15g}",
    "greater_than_equal": "at least {ge:.15g}",
    "less_than": "below {lt:.15g}",
    "less_than_equal": "at most {le:.15g}",
    "too_short": "of length {min_length} or more",
    "too_long": "of length {max_length} or less",
    "string_too_short": "of length {min_length} or more",
    "string_too_long": "of length {max_length} or less",
}
_CONFLICTING_KEYS = {"signals": {"actuators", "sensors"}, "actuators": {"signals"}, "sensors": {"signals"}}


@dataclass(frozen=True)
class _ErrorLocation:
    keys: tuple[str | int, ...]
    """The keys and list indices as they are written in the file."""
    model: type[Section]
    """The model of the innermost table that holds the error."""

    def __str__(self) -> str:
        parts = (f" (item {key + 1})" if isinstance(key, int) else f".{key}" for key in self.keys)
        return "".join(parts).removeprefix(".")


def format_config_errors(error: ValidationError, source_name: str, document: object = None) -> str:
    """Format the errors of a config model, one per line, under a heading that starts with `source_name`.

    `document` is the validated input. With it, a key that is already set is never suggested.
    """
    models: list[type[Section]] = [MonitorConfig, *(table.model for table in iterate_tables(Config))]
    root_model = next(model for model in models if model.__name__ == error.title)
    # A value that fits no member of a union has one error for each member.
    details_by_location: dict[_ErrorLocation, list[ErrorDetails]] = {}
    for details in error.errors():
        details_by_location.setdefault(_resolve_location(root_model, details["loc"]), []).append(details)

    error_count = len(details_by_location)
    lines = [f"{source_name}: {error_count} {'error' if error_count == 1 else 'errors'}"]
    for location, details_list in list(details_by_location.items())[:_MAX_LISTED_ERRORS]:
        if details_list[0]["type"] == "extra_forbidden":
            cause = _describe_unknown_key(root_model, location, details_list[0]["input"], document)
        else:
            cause = _describe_invalid_value(details_list)
        lines.append((f"  {location}: {cause}" if location.keys else f"  {cause}")[:_MAX_LINE_LENGTH])
    if error_count > _MAX_LISTED_ERRORS:
        lines.append("  ...")
    return "\n".join(lines)


def _resolve_location(model: type[Section], parts: tuple[str | int, ...]) -> _ErrorLocation:
    """Follow pydantic's `loc` through the models, omitting the labels that it adds for union members."""
    keys: list[str | int] = []
    annotation: Any = model
    for part in parts:
        members = list_union_members(annotation)
        if len(members) > 1:
            annotation = next((member for member in members if get_backend_name(member) == part), Any)
            continue
        keys.append(part)
        if is_section(member := members[0]):
            model = member
            field = get_fields_by_key(model).get(str(part))
            annotation = field.annotation if field else Any
        else:
            annotation = (get_args(member) or (Any,))[-1]
    return _ErrorLocation(tuple(keys), model)


def _describe_invalid_value(details_list: list[ErrorDetails]) -> str:
    details = details_list[0]
    match details["type"]:
        case "missing":
            return "is required"
        case "union_tag_not_found":
            return "backend is required"
        case "union_tag_invalid":
            return f"backend must be one of {details['ctx']['expected_tags']}, not {details['ctx']['tag']!r}"
        case "value_error":
            return str(details["ctx"]["error"])
    requirements = dict.fromkeys(
        _REQUIREMENTS.get(entry["type"], "a valid value").format(**entry.get("ctx", {}))
        for entry in details_list
    )
    return f"must be {' or '.join(requirements)}, not {_format_value(details['input'])}"


def _format_value(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str():
            return repr(value)
        case dict():
            return "a table"
        case list():
            return f"a list of length {len(value)}"
    return str(value)


def _describe_unknown_key(
    root_model: type[Section], location: _ErrorLocation, value: object, document: Any
) -> str:
    key = str(location.keys[-1]).lower()
    candidates = _list_available_keys(location, value, document)
    is_key_of_model = key in get_fields_by_key(location.model)
    owners = "" if is_key_of_model else _describe_owners(root_model, location, key)
    min_similarity = _MIN_SIMILARITY_OF_VALID_KEY if owners else _MIN_SIMILARITY
    hints = [f"it belongs {owners}"] if owners else []
    hints += [
        f"did you mean {match}?" for match in difflib.get_close_matches(key, candidates, 1, min_similarity)
    ]
    if not hints:
        hints = [f"the keys here are {', '.join(get_fields_by_key(location.model))}"]
    return f"unknown key; {'; '.join(hints)}"


def _list_available_keys(location: _ErrorLocation, value: object, document: Any) -> list[str]:
    """Return the keys that could replace the unknown key, which holds `value`."""
    table = document
    if table is not None:
        for key in location.keys[:-1]:
            table = table[key]
    existing_keys = set(table or ())
    return [
        key
        for key, field in get_fields_by_key(location.model).items()
        if existing_keys.isdisjoint({key, *_CONFLICTING_KEYS.get(key, ())})
        and _accepts_table(field.annotation) == isinstance(value, dict)
    ]


def _accepts_table(annotation: Any) -> bool:
    return any(is_section(member) or get_origin(member) is dict for member in list_union_members(annotation))


def _describe_owners(root_model: type[Section], location: _ErrorLocation, key: str) -> str:
    """Name the tables and backends that have `key`. Other backends of the same table take precedence.

    Items of an array of tables in another section are omitted, because such a match is usually accidental.
    """
    all_tables = list(iterate_tables(root_model))
    owners = [table for table in all_tables if key in get_fields_by_key(table.model)]
    owners = [table for table in owners if not table.is_list_item or table.keys[0] == location.keys[0]]
    owners = [table for table in owners if table.keys == location.keys[:-1]] or owners
    descriptions = []
    for keys, header in {table.keys: table.header for table in owners}.items():
        description = f"in {header}" if keys else "at the top level, above the first section"
        backends = [table.backend for table in owners if table.keys == keys]
        if len(backends) < sum(table.keys == keys[:1] for table in all_tables):
            description += f" with backend {_join_quoted(backends)}"
        descriptions.append(description)
    return ", or ".join(descriptions)


def _join_quoted(names: Iterable[str | None]) -> str:
    return " or ".join(f'"{name}"' for name in names)
