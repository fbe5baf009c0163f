"""Selects and stores the DIC reference image. Each baseline and each renewal has its own, never deleted."""

import asyncio
import base64

from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.messages.dic import DicResult
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.reference_renewal import ReferenceRenewal, read_renewal
from lambwatch.daemon.runtime.monitor import JobRunner
from lambwatch.daemon.store.raw_codec import decode_image, encode_image
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import Setting
from lambwatch.drivers.camera import Image
from lambwatch.models.errors import DataError


def define_image_setting(key: str) -> Setting[Image]:
    """Declare a setting that holds a compressed image as Base64."""
    return Setting(
        key,
        lambda text: decode_image(base64.b64decode(text)),
        lambda image: base64.b64encode(encode_image(image)).decode(),
    )


# The suffix of both is the last `seq` before the baseline or the renewal.
_REFERENCE_IMAGE = define_image_setting("dic-reference-")
_MAY_CONTAIN_CRACK = Setting[bool]("dic-cracked-reference-", bool, lambda is_set: "true" if is_set else "")


class ReferenceImageManager:
    """Caches the current reference image, and stores a new one when one is needed and permitted."""

    def __init__(self, jobs: JobRunner, store: StoreReader) -> None:
        self._jobs = jobs
        self._store = store
        self._after_seq: int | None = None
        self._reference: Image | None = None
        self._may_contain_crack = False
        self.is_rejected = False
        """The reference cannot be correlated, so the next eligible image replaces it."""

    async def select_reference(self, image: Image, state: StateMessage) -> Image:
        """Return the reference for `image`, which is `image` itself if it has just become the reference.

        Raises `DataError` if no reference applies to the inspection of `state`.
        """
        renewal = await asyncio.to_thread(read_renewal, self._store)
        baseline_after_seq = await self._jobs.run_job(lambda pipeline: pipeline.checkpoint.baseline_after_seq)
        if renewal and renewal.after_seq <= baseline_after_seq:
            renewal = None
        after_seq = renewal.after_seq if renewal else baseline_after_seq
        if state.seq <= after_seq:
            raise DataError("the image was taken before the last `rebaseline` or `renew-reference`")
        image_setting = _REFERENCE_IMAGE.with_suffix(str(after_seq))
        crack_setting = _MAY_CONTAIN_CRACK.with_suffix(str(after_seq))
        if after_seq != self._after_seq:
            self._reference = await asyncio.to_thread(self._store.get_setting, image_setting)
            self._may_contain_crack = bool(await asyncio.to_thread(self._store.get_setting, crack_setting))
            self._after_seq, self.is_rejected = after_seq, False
        is_undamaged = state.state == "learning" or (state.state == "healthy" and state.alarm is None)
        # A reference that may contain a crack is taken only on request.
        may_contain_crack = renewal is not None and _is_crack_suspected(renewal, state)
        if (is_undamaged or may_contain_crack) and (self._reference is None or self.is_rejected):
            settings = await asyncio.to_thread(image_setting.to_entry, image)
            settings |= crack_setting.to_entry(may_contain_crack)
            await self._jobs.commit_job(lambda pipeline: pipeline.unit_of_work.stage_settings(settings))
            self._reference, self._may_contain_crack, self.is_rejected = image, may_contain_crack, False
        if self._reference is None:
            raise DataError(
                f"there is no reference image, and none is taken while the state is {state.state}: "
                "it needs an undamaged specimen, or `lambwatch renew-reference`"
            )
        if self._reference.mm_per_px != image.mm_per_px:
            # The scale comes from the config, and may have been set or corrected since.
            self._reference = Image(self._reference.pixels, image.mm_per_px)
        return self._reference

    def qualify_result(self, pipeline: Pipeline, dic_result: DicResult) -> DicResult:
        """Downgrade `dic_result` if the reference may contain a crack. Runs in the pipeline thread.

        Correlation measures change, so a crack in the reference is underestimated or missed.
        """
        if not (self._may_contain_crack or pipeline.model.specimen.origin_mm > 0):
            return dic_result
        cause = "the reference image may contain a crack"
        if dic_result.result == "crack":
            reason = f"{cause}, so the length is a lower bound"
            return dic_result.model_copy(update={"result": "doubtful", "reason": reason})
        if dic_result.result == "none":
            reason = f"{cause}, and no growth is visible"
            return dic_result.model_copy(
                update={"result": "unchanged", "reason": reason, "smallest_mm": None}
            )
        return dic_result


def _is_crack_suspected(renewal: ReferenceRenewal, state: StateMessage) -> bool:
    return renewal.has_crack or state.alarm is not None or state.state in ("detected", "warning", "critical")
