"""The message of the `hidden-crack` topic."""

from pydantic import Field

from lambwatch.daemon.messages.core import Message, SanitizedText
from lambwatch.daemon.messages.hidden_crack_result import HiddenCrackResult

TOPIC = "hidden-crack"
HIDDEN_CRACK_ALARM = "crack:hidden"


class HiddenCrackMessage(Message):
    """The hidden-crack result of one image."""

    cycle: int | None = Field(description="The load frame's cycle count; null if it is unknown")
    skipped: int = Field(
        description="The number of images skipped since start-up because the analysis was busy"
    )
    result: HiddenCrackResult | None = Field(
        description="The estimate; null if the image could not be analysed"
    )
    reason: SanitizedText | None = Field(description="Why there is no result")
