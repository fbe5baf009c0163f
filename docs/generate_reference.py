"""Generate the reference pages and the JSON Schemas from the code: `python docs/generate_reference.py`."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from typer.main import get_command

from lambwatch.daemon.cli import app
from lambwatch.daemon.cli.command_table import COMMAND_GROUPS
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.acquisition import RigConfig
from lambwatch.daemon.config.connection import LinkConfig
from lambwatch.daemon.config.introspection import ConfigTable, iterate_tables
from lambwatch.daemon.messages.json_schema import MESSAGE_TYPES, generate_json_schema
from lambwatch.drivers.camera import Camera
from lambwatch.drivers.frame import DrivenFrame

DOCS_DIRECTORY = Path(__file__).parent
COMMAND = "python docs/generate_reference.py"
LINE_WIDTH = 110

CONFIG_INTRODUCTION = """\
`lambwatch init rig.toml` writes a commented config with an example of every backend.
`lambwatch check rig.toml` tests it. Only `data_dir` and `[array]` are required.
An unknown key is an error, and all errors are listed at once.

- Save the file as UTF-8. The limits are 1 MB, 100 levels in a key and 1,000 digits in a number.
- Paths are relative to the file. Write Windows paths with `/`, or in single quotes.
- The path of a password, certificate or key may start with `$CREDENTIALS_DIRECTORY`, for a
  [systemd credential](../how-to/systemd.md).
- A password file holds the password on its only line. No key takes the password itself,
  so it reaches no log or store.
- The suffix of a key is its unit, such as `_s`, `_mm` or `_kn`."""
CONFIG_SECTION_LINKS = {
    "array": "[Connect instruments](../how-to/connect-instruments.md)",
    "frame": "[An Instron frame](../how-to/connect-instruments.md#an-instron-frame)",
    "camera": "[A camera](../how-to/connect-instruments.md#a-camera)",
    "dic": "[Take labels from a camera](../how-to/labels-and-baseline.md#take-labels-from-a-camera)",
    "hidden_crack": "[Monitor for a hidden crack](../how-to/images.md#monitor-for-a-hidden-crack)",
    "fatigue": "[Run a fatigue test](../how-to/run-a-fatigue-test.md)",
    "model": "[Scan lists](file-formats.md#scan-lists)",
    "store": "[Retention](retention.md)",
    "layout": "[Describe a specimen](../how-to/describe-a-specimen.md)",
    "inputs": "[Network scans and inputs](../how-to/network-scans-and-inputs.md)",
    "notify": "[Notifications](../how-to/notifications.md)",
    "sparkplug": "[Sparkplug B](../how-to/sparkplug.md)",
    "http": "[Dashboard](../how-to/dashboard.md)",
    "mqtt": "[MQTT](mqtt.md) and [Set up a broker](../how-to/mqtt-broker.md)",
}
# The public names of each module in `lambwatch`. Only the listed methods of a class are public.
PYTHON_API = {
    "daemon.notebook": "replay DataDirectory DataDirectory.read_states DataDirectory.read_indices "
    "DataDirectory.read_labels DataDirectory.read_alerts DataDirectory.read_table DataDirectory.read_scans "
    "DataDirectory.iterate_scans",
    "daemon.provenance": "reproduce",
    "daemon.errors": "InputError StoreError",
    "models.errors": "DataError SignalError",
    "models": "MultiFidelityGP MultiFidelityGP.fit MultiFidelityGP.add MultiFidelityGP.add_low "
    "MultiFidelityGP.remove MultiFidelityGP.predict MultiFidelityGP.refit MultiFidelityGP.adopt "
    "MultiFidelityGP.log_likelihood MultiFidelityGP.to_dict MultiFidelityGP.from_dict "
    "MultiFidelityGP.hyperparameters MultiFidelityGP.noise_variance",
    "models.gp.active": "advise learn Strategy Advice LearningStep",
    "models.dic": "Correlator Correlator.correlate strain CrackGauge CrackGauge.measure Elastic Crack "
    "Crack.tip_mm NoCrack Failed find_cracks",
    "models.calibration": "Prior collocation_points Chaos Chaos.fit Chaos.predict Chaos.moments",
    "drivers.waveforms": "read_scan",
    "drivers.images": "read_image",
    "drivers.acellent_writer": "write_acellent",
    "drivers.scan_list": "read_scan_list read_inspection",
    "drivers.formats.dic_field": "read_dic_field DicField",
    "drivers.table": "read_table",
    "drivers.instron_export": "read_export",
    "drivers.pzt": "SignalDefinition Acquisition every_path Scan PztArray PztArray.connect PztArray.scan "
    "PztArray.close",
    "drivers.pzt_plugins": "load_plugin",
    "drivers.blocking": "OneAtATime",
    "drivers.errors": "InstrumentError FormatError",
    "drivers.link": "LinkSettings",
    "drivers.scpi": "ScpiArray Wiring",
    "drivers.acellent_folder": "AcellentFolder",
    "drivers.replay": "ReplayArray",
    "drivers.frame": "Block Halt",
    "drivers.instron": "InstronFrame InstronFrame.connect InstronFrame.status InstronFrame.arm "
    "InstronFrame.ramp InstronFrame.cycle InstronFrame.finish InstronFrame.stop InstronFrame.close",
    "drivers.export_frame": "ExportFrame ExportFrame.status",
    "drivers.interlock": "stop_and_confirm",
    "drivers.camera_genicam": "GenicamCamera GenicamCamera.capture",
    "drivers.camera_opencv": "OpenCvCamera OpenCvCamera.capture",
    "drivers.camera_folder": "FolderCamera FolderCamera.capture",
    "simulators": "Specimen Specimen.apply_cycles Specimen.cycles_to WaveSimulator WaveSimulator.scan Faults "
    "SimulatedArray SimulatedFrame SimulatedCamera Microscope Weather Imperfections",
    "simulators.wire": "serve_rig SimulatedRig",
}
BOUND_SYMBOLS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ((" ".join(cell.split()).replace("|", "\\|") for cell in line) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def format_schema_type(schema: dict[str, Any]) -> str:
    """Describe the values that a JSON Schema accepts."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(format_schema_type, alternatives))
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{json.dumps(value)}`" for value in schema.get("enum") or [schema["const"]])
    if "prefixItems" in schema:
        return f"[{', '.join(map(format_schema_type, schema['prefixItems']))}]"
    if "items" in schema:
        return f"list of {format_schema_type(schema['items'])}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"map to {format_schema_type(schema['additionalProperties'])}"
    bounds = [f"{symbol} {schema[key]:.15g}" for key, symbol in BOUND_SYMBOLS.items() if key in schema]
    type_name = schema.get("format", schema["type"])
    return f"{type_name} ({', '.join(bounds)})" if bounds else type_name


@cache
def read_field_docstrings(owner: type) -> dict[str, str]:
    """Return the docstring that follows each annotated field of `owner` and of its base classes."""
    docstrings = {}
    for base in reversed(owner.__mro__):
        if base.__module__.startswith("lambwatch"):
            for field, successor in pairwise(parse_definition(base).body):
                match field, successor:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        docstrings[name] = text
    return docstrings


def parse_definition(definition: Any) -> Any:
    source = inspect.getsource(definition)
    # The `if` block accepts a method's indentation without changing the strings inside it.
    return ast.parse(f"if True:\n{source}").body[0].body[0] if source[0] == " " else ast.parse(source).body[0]


def generate_cli_page() -> Iterator[str]:
    yield "# Commands"
    yield "`lambwatch COMMAND --help` prints the same text. See also [Exit codes](exit-codes.md)."
    commands = get_command(app).commands
    for title, names in COMMAND_GROUPS.items():
        yield f"## {title}"
        for name in names:
            command = commands[name]
            context = command.context_class(command, info_name=f"lambwatch {name}", terminal_width=LINE_WIDTH)
            yield f"### {name}"
            yield f"```text\n{command.get_help(context)}\n```"


def format_config_keys(tables: list[ConfigTable], all_backends: list[str | None]) -> str:
    """Format the keys of one section's tables, merging the rows that are equal for several backends."""
    backends_by_row: dict[tuple[str, ...], list[str | None]] = {}
    for table in tables:
        schema = table.model.model_json_schema()
        field_names = {field.alias or name: name for name, field in table.model.model_fields.items()}
        for key, field in schema["properties"].items():
            is_link_key = table.model is not LinkConfig and issubclass(table.model, LinkConfig)
            if key == "backend" or (is_link_key and key in LinkConfig.model_fields):
                continue
            value_type = format_schema_type(field).removesuffix(" or null")
            value_type = value_type.replace("[LinkConfig](#linkconfig)", "[connection](#connection-keys)")
            value_type = re.sub(r"\[\w+Config\]\(#\w+\)|\bobject", "table", value_type)
            if not table.keys and "table" in value_type:
                continue
            default = "" if field.get("default") is None else f"`{json.dumps(field['default'])}`"
            row = (
                f"`{'.'.join((*table.keys[1:], key))}`",
                value_type,
                "Required" if key in schema.get("required", ()) else default,
                read_field_docstrings(table.model)[field_names[key]],
            )
            backends_by_row.setdefault(row, []).append(table.backend)
    if not any(all_backends):
        return format_table(["Key", "Type", "Default", "Description"], backends_by_row)
    rows = (
        (key, ", ".join(f"`{backend}`" for backend in backends), *cells)
        for (key, *cells), backends in backends_by_row.items()
    )
    return format_table(["Key", "Backends", "Type", "Default", "Description"], rows)


def generate_configuration_page() -> Iterator[str]:
    root, *tables = iterate_tables(Config)
    yield from ("# Configuration", CONFIG_INTRODUCTION, format_config_keys([root], []))
    for section in dict.fromkeys([*RigConfig.model_fields, *(table.keys[0] for table in tables)]):
        yield f"## `[{section}]`"
        link = f" See {CONFIG_SECTION_LINKS[section]}." if section in CONFIG_SECTION_LINKS else ""
        yield " ".join(read_field_docstrings(Config)[section].split()) + link
        variants = [table for table in tables if table.keys == (section,)]
        if variants[0].backend:
            rows = ((f"`{table.backend}`", describe_backend(table)) for table in variants)
            yield format_table(["`backend` (required)", "Description"], rows)
        own_tables = [table for table in tables if table.keys[0] == section and table.model is not LinkConfig]
        yield format_config_keys(own_tables, [table.backend for table in variants])
    yield "## Connection keys"
    yield "These apply to `[frame]` with `instron`, and to the array's `generator`, `scope` and `switch`."
    yield format_config_keys([ConfigTable((), LinkConfig, None)], [])


def describe_backend(table: ConfigTable) -> str:
    note = " It also takes the [connection keys](#connection-keys)."
    return f"{table.model.__doc__}{note if issubclass(table.model, LinkConfig) else ''}"


def format_message_fields(schema: dict[str, Any], excluded_names: Iterable[str] = ()) -> str:
    rows = []
    for name, field in schema["properties"].items():
        if name not in excluded_names:
            is_required = name in schema["required"]
            default = "" if is_required else f" (optional; default `{json.dumps(field['default'])}`)"
            rows.append((f"`{name}`", format_schema_type(field), field["description"] + default))
    return format_table(["Field", "Type", "Description"], rows)


def find_common_fields(schemas: list[dict[str, Any]]) -> dict[str, Any]:
    """Return a schema of the fields that are identical in all `schemas`."""
    properties = {
        name: field
        for name, field in schemas[0]["properties"].items()
        if all(schema["properties"].get(name) == field for schema in schemas)
    }
    return schemas[0] | {"properties": properties}


def generate_messages_page() -> Iterator[str]:
    schemas = {topic: json.loads(generate_json_schema(topic)) for topic in MESSAGE_TYPES}
    commands = list(schemas.pop("commands")["$defs"].values())
    header, command_header = find_common_fields(list(schemas.values())), find_common_fields(commands)
    yield "# Messages"
    yield "[MQTT](mqtt.md) describes the topics and their delivery. Every published message has these fields:"
    yield format_message_fields(header)
    for topic, schema in schemas.items():
        yield f"## Topic `{topic}`"
        yield f"{schema['description']} [JSON Schema](../schemas/{topic}.json)"
        yield format_message_fields(schema, header["properties"])
    yield "## Topic `commands`"
    yield "Every command has these fields. [JSON Schema](../schemas/commands.json)"
    yield format_message_fields(command_header)
    for command in commands:
        yield f"### {format_schema_type(command['properties']['command']).replace('"', '')}"
        yield format_message_fields(command, command_header["properties"])
    yield "## Nested objects"
    definitions = {
        name: item for schema in schemas.values() for name, item in schema.get("$defs", {}).items()
    }
    for name, definition in sorted(definitions.items()):
        yield from (f"### {name}", definition["description"], format_message_fields(definition))


def format_signature(name: str, function: Any) -> str:
    """Format a signature as it is written in the source, without `self` or `cls`."""
    node = parse_definition(inspect.unwrap(function))
    node.args.args = [argument for argument in node.args.args if argument.arg not in ("self", "cls")]
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    result = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    parameters = re.sub(r"(?<=[\w\]])=", " = ", ast.unparse(node.args))
    if len(name + parameters + result) > LINE_WIDTH:
        parameters = "\n    " + re.sub(r", (?=[*/]|\w+: )", ",\n    ", parameters) + ",\n"
    return f"{prefix}{name}({parameters}){result}"


def get_docstring(definition: Any) -> str | None:
    """Return the docstring in the source or, for a driver's method without one, that of its protocol."""
    node = parse_definition(definition.fget if isinstance(definition, property) else definition)
    protocol_methods = (getattr(protocol, node.name, None) for protocol in (DrivenFrame, Camera))
    inherited = (method.__doc__ for method in protocol_methods if method and method.__doc__)
    return ast.get_docstring(node) or next(inherited, None)


def describe_python_name(module: str, name: str) -> Iterator[str]:
    definition = resolve_name(f"lambwatch.{module}:{name}")
    lines, docstrings = [], [get_docstring(definition)]
    if isinstance(definition, property):
        lines = [f"{name}: {ast.unparse(parse_definition(definition.fget).returns)}"]
    elif not isinstance(definition, type):
        lines = [format_signature(name, definition)]
    elif any(getattr(node, "name", "") == "__init__" for node in parse_definition(definition).body):
        lines = [format_signature(name, definition.__init__)]
        docstrings.append(definition.__init__.__doc__)
    else:
        lines = [f"class {name}"]
        for node in parse_definition(definition).body:
            if isinstance(node, ast.AnnAssign | ast.Assign) and (line := ast.unparse(node))[0] != "_":
                comment = " ".join(read_field_docstrings(definition).get(line.partition(":")[0], "").split())
                lines.append(f"    {line}")
                lines += textwrap.wrap(comment, LINE_WIDTH, initial_indent=" " * 8, subsequent_indent=" " * 8)
    yield f"### `{name}`"
    yield "\n".join(["```text", *lines, "```"])
    yield from (inspect.cleandoc(docstring) for docstring in docstrings if docstring)


def generate_python_page() -> Iterator[str]:
    yield "# Python API"
    yield "Any name that is not in the manual may change."
    yield "[Use lambwatch from Python](../how-to/python.md) has examples."
    for module, names in PYTHON_API.items():
        yield f"## `lambwatch.{module}`"
        for name in names.split():
            yield from describe_python_name(module, name)


def generate_files() -> dict[str, str]:
    """Return the text of every generated file, by its path relative to `DOCS_DIRECTORY`."""
    pages = {
        "cli": generate_cli_page(),
        "configuration": generate_configuration_page(),
        "messages": generate_messages_page(),
        "python": generate_python_page(),
    }
    notice = f"<!-- Generated by `{COMMAND}`. Edit the source code, not this page. -->"
    files = {f"reference/{name}.md": "\n\n".join([notice, *blocks]) + "\n" for name, blocks in pages.items()}
    return files | {f"schemas/{topic}.json": generate_json_schema(topic) + "\n" for topic in MESSAGE_TYPES}


if __name__ == "__main__":
    for relative_path, text in generate_files().items():
        (DOCS_DIRECTORY / relative_path).write_text(text, encoding="utf-8")
