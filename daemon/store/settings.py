"""Typed keys of the `settings` table. A key whose type belongs to a higher layer is declared there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self, cast

from pydantic import TypeAdapter

Purpose = Literal["run", "demo", "replay"]


@dataclass(frozen=True)
class Setting[T]:
    """A key, with the codec between its value and its stored text. Empty text means no value."""

    key: str
    decode: Callable[[str], T]
    encode: Callable[[T], str] = str

    def with_suffix(self, suffix: str) -> Self:
        """Return the member of a family of keys, such as the key for one scope."""
        return replace(self, key=self.key + suffix)

    def to_entry(self, value: T) -> dict[str, str]:
        """Return the key and the stored text, for a value that is committed with an inspection or action."""
        return {self.key: self.encode(value)}


def define_json_setting[T](key: str, value_type: type[T]) -> Setting[T]:
    """Declare a key that holds a pydantic model or a dataclass as JSON."""
    adapter = TypeAdapter(value_type)
    return Setting(key, adapter.validate_json, lambda value: adapter.dump_json(value).decode())


PURPOSE = Setting("purpose", lambda text: cast(Purpose, text))
"""The command that created the store."""
STORE_ID = Setting("id", str)
LOSS_REASON = Setting("lost", str)
"""What happened to the previous store in the directory. It is cleared when the alarm is raised."""
LAST_MISSING_SEQ = Setting("missing", int)
"""The last inspection that is already reported as missing from the store."""
CONFIG_VERSION = Setting("config", str)
"""The JSON of the latest config version. The suffix is the scope."""
SCAN_LIST_DIGEST = Setting("scan-list", str)
"""In an export's history store, the SHA-256 of the exported scan list."""
