"""Which runs the native path covers, and takes."""

from collections.abc import Mapping

from torch import nn

from outrider.core import ranks
from outrider.core.spec import Spec
from outrider.nets.encoders import EncoderSettings
from outrider.runtime.compiling import FEW_WEIGHTS
from outrider.runtime.run import Run

Lacking = Mapping[str, object]
"""A method's own things that the path does not cover, each with whether this run has it."""


def place(policy: nn.Module, spec: Spec, settings: EncoderSettings, run: Run, lacking: Lacking) -> None:
    """Moves the policy to the run's device. That becomes the CPU if the policy is a small MLP which the path covers."""
    if _weights(policy) <= FEW_WEIGHTS and not _obstacle(spec, settings, lacking):
        run.keep_on_cpu()
    policy.to(run.device)


def is_taken(
    policy: nn.Module, spec: Spec, settings: EncoderSettings, run: Run, updates: int, lacking: Lacking
) -> bool:
    """Whether the policy takes the native path for that many gradient steps."""
    lacking = {**lacking, "a device other than the CPU": run.device.type != "cpu"}
    return run.is_native(updates, _weights(policy), _obstacle(spec, settings, lacking))


def _obstacle(spec: Spec, settings: EncoderSettings, lacking: Lacking) -> str:
    uncovered = {
        "several ranks": ranks.world_size() > 1,
        "images or text": any(entry.kind not in ("vector", "categories") for entry in spec.obs.values()),
        f"the encoder {settings.encoder}": settings.encoder not in ("auto", "mlp"),
        f"the activation {settings.activation}": settings.activation in ("elu", "silu"),
        "bfloat16": settings.bf16,
        **lacking,
    }
    return next((name for name, is_there in uncovered.items() if is_there), "")


def _weights(policy: nn.Module) -> int:
    return sum(parameter.numel() for name, parameter in policy.named_parameters() if not name.startswith("shift."))
