"""Loading of PZT array backends from other packages, such as one built on a vendor's SDK."""

from importlib.metadata import entry_points
from typing import Any

from lambwatch.drivers.errors import SettingsError
from lambwatch.drivers.pzt import Acquisition, PztArray

ENTRY_POINT_GROUP = "lambwatch.pzt_arrays"


def list_plugin_names() -> list[str]:
    """Return the sorted names of the installed plugins, without importing them."""
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_plugin(name: str, acquisition: Acquisition, /, **options: Any) -> PztArray:
    """Call the entry point `name` with `acquisition` and `options`, and return the unconnected array.

    Raises `SettingsError` if the plugin is missing, duplicated, fails to load or is not a `PztArray`.
    """
    matches = list(entry_points(group=ENTRY_POINT_GROUP, name=name))
    if not matches:
        installed_names = ", ".join(map(repr, list_plugin_names())) or "none"
        raise SettingsError(
            f"no installed package provides the PZT array {name!r}; installed: {installed_names}"
        )
    if len(matches) > 1:
        providers = " and ".join(sorted(entry.value for entry in matches))
        raise SettingsError(f"the PZT array {name!r} is provided twice, by {providers}; uninstall one")
    description = f"the PZT array {name!r} ({matches[0].value})"
    try:
        array: PztArray = matches[0].load()(acquisition, **options)
    # Third-party code can raise any exception.
    except Exception as error:
        raise SettingsError(f"{description} cannot be set up: {type(error).__name__}: {error}") from error
    if missing_methods := [
        method for method in ("connect", "scan", "close") if not callable(getattr(array, method, None))
    ]:
        raise SettingsError(f"{description} is not a PztArray: it lacks {', '.join(missing_methods)}")
    return array
