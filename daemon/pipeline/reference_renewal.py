"""An operator's request for a new reference image. It changes neither the wave baseline nor any alarm."""

import json
from functools import partial

from pydantic import BaseModel

from lambwatch.daemon.config import Config
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.crack_evidence import collect_evidence
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import CONFIG_VERSION, define_json_setting


class ReferenceRenewal(BaseModel):
    """A stored `renew-reference` request."""

    after_seq: int
    """The last inspection before the request."""
    has_crack: bool
    """There was evidence of a crack, so the new reference may contain it."""
    is_confirmed: bool
    """The operator confirmed that the back face is undamaged."""


_RENEWAL = define_json_setting("camera-reference-renewal", ReferenceRenewal)


def read_renewal(store: StoreReader) -> ReferenceRenewal | None:
    """Return the latest request, if any."""
    return store.get_setting(_RENEWAL)


def request_renewal(pipeline: Pipeline, reason: str, by: str, *, is_confirmed: bool) -> ReferenceRenewal:
    """Commit a request, in the pipeline thread. After a `StoreError`, nothing has changed."""
    store = pipeline.store
    # Without a running daemon, only the stored config of the last run has the instruments' sections.
    config = (
        pipeline.config.model_dump(mode="json")
        if isinstance(pipeline.config, Config)
        else json.loads(store.get_setting(CONFIG_VERSION) or "{}").get("config", {})
    )
    # The demo has a camera, but its config has no "camera" key.
    if "camera" in config and config["camera"] is None:
        raise InputError(
            "there is no reference image to renew: the daemon was last started without a [camera]"
        )
    if image_path := (config.get("hidden_crack") or {}).get("sound"):
        raise InputError(f"the reference image is hidden_crack.sound ({image_path}): replace that file")
    evidence = collect_evidence(pipeline)
    renewal = ReferenceRenewal(
        after_seq=store.write_buffer.seq,
        has_crack=bool(evidence.detections) or evidence.origin_mm > 0,
        is_confirmed=is_confirmed,
    )
    detail = {"reason": reason, "by": by, "has_crack": renewal.has_crack}
    store.write_buffer.commit(
        pipeline.unit_of_work.create_action_write("renew-reference", detail),
        partial(store.set_setting, _RENEWAL, renewal),
    )
    return renewal
