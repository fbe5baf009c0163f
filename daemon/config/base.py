"""The base class and the value types that all config sections share."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

DIRECTORY_CONTEXT_KEY = "config_directory"
"""The key, in pydantic's validation context, of the directory against which paths are resolved."""


class Section(BaseModel):
    """A TOML table. Unknown keys and values of the wrong type are errors.

    Each field's docstring is its entry in the generated configuration reference.
    """

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


def _validate_name(text: str) -> str:
    if not re.fullmatch(r"[^/\\+#\x00-\x1f\x7f-\x9f]{1,64}", text) or not text.isprintable():
        raise ValueError("must be 1 to 64 printable characters without / \\ + or #")
    if text != text.strip() or not text.strip("."):
        raise ValueError("must not start or end with a space, or be only dots")
    return text


def resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    """Expand `~` in `path`, and resolve it against the config file's directory."""
    config_directory: Path = (info.context or {}).get(DIRECTORY_CONTEXT_KEY, Path())
    # In double quotes, TOML reads the backslashes in data\new\tests as a newline and a tab.
    if re.search(r"[\x00-\x1f]", str(path)):
        raise ValueError(f"{str(path)!r} has a control character; write a path with / or in single quotes")
    try:
        return config_directory / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is not a known home directory") from None


def _require_file(path: Path) -> Path:
    # os.path.isfile returns False for a name that is too long or a directory that cannot be read.
    if not os.path.isfile(path):  # noqa: PTH113
        raise ValueError(f"there is no file {path}")
    return path


Name = Annotated[str, AfterValidator(_validate_name)]
"""A name that is safe as one level of an MQTT topic and as a directory name."""
ConfigPath = Annotated[Path, Field(strict=False), AfterValidator(resolve_config_path)]
"""A path relative to the config file's directory."""
ExistingFile = Annotated[ConfigPath, AfterValidator(_require_file)]
PositiveFloat = Annotated[float, Field(gt=0)]
