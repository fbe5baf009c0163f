"""The messages between the daemon and the DIC worker process."""

from dataclasses import dataclass

from lambwatch.daemon.messages.dic import DicResult, StrainField
from lambwatch.drivers.camera import Image


@dataclass(frozen=True, eq=False)
class DicRequest:
    """A request to load a reference image, to measure an image, or both."""

    reference: Image | None
    """None keeps the reference of an earlier request."""
    image: Image | None
    """None only validates the reference."""


@dataclass(frozen=True)
class DicResponse:
    """The result for one image."""

    result: DicResult
    strain_field: StrainField | None = None
    is_reference_rejected: bool = False
    """The reference image cannot be correlated, for example because it has no texture."""
