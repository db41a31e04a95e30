"""Policies on the Hugging Face hub, named as `hf://owner/name` or `hf://owner/name@revision`."""

import os
import re
from functools import cache
from pathlib import Path

from outrider.core.errors import InputError, missing_extra

POLICY = "policy.safetensors"


def is_address(name: object) -> bool:
    return isinstance(name, str) and name.startswith("hf://")


@cache
def policy_file(address: str) -> Path:
    """In the hub's own cache, into which it is downloaded if need be."""
    if not (found := re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@(.+))?", address)):
        raise InputError(f"{address} is no address of a policy. Write hf://owner/name, or hf://owner/name@revision.")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import errors, hf_hub_download
    except ModuleNotFoundError as error:
        raise missing_extra("huggingface_hub", "hub") from error
    try:
        return Path(hf_hub_download(found[1], POLICY, revision=found[2]))
    except (OSError, ValueError, errors.EntryNotFoundError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot get {POLICY} from {address}: {reason}") from error
