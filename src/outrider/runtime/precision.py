"""Choosing between bfloat16 and float32 where a setting leaves it to `auto`."""

from typing import TYPE_CHECKING, Any, TypeVar

from outrider.core.settings import flatten, overlay

if TYPE_CHECKING:
    import torch

Config = TypeVar("Config")


def bf16_settings(config: Any) -> dict[str, Any]:
    return {name: value for name, value in flatten(config).items() if name.endswith(".bf16")}


def resolved(config: Config, device: "torch.device") -> Config:
    """`auto` is yes where the device multiplies bfloat16 itself. Elsewhere it is emulated, and many times as slow."""
    undecided = [name for name, value in bf16_settings(config).items() if value == "auto"]
    return overlay(config, dict.fromkeys(undecided, _is_fast(device))) if undecided else config


def _is_fast(device: "torch.device") -> bool:
    if device.type == "cuda":
        import torch  # a report reads run folders without it

        return torch.cuda.get_device_capability(device)[0] >= 8
    from outrider.core import processor

    return device.type == "cpu" and processor.multiplies_bf16()
