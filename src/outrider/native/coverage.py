"""Which runs the native path covers, and takes."""

from collections.abc import Mapping

from torch import nn

from outrider.core import ranks
from outrider.core.spec import Spec
from outrider.nets.encoders import EncoderSettings
from outrider.runtime.compiling import FEW_WEIGHTS
from outrider.runtime.run import Run


def place(
    policy: nn.Module, spec: Spec, settings: EncoderSettings, run: Run, updates: int, lacking: Mapping[str, object]
) -> bool:
    """Moves the policy to its device, and says whether it takes the native path for that many gradient steps.

    `lacking` names the method's own things that the path does not cover, each with whether this run has it.
    """
    uncovered = {
        "several ranks": ranks.world_size() > 1,
        "images or text": any(entry.kind not in ("vector", "categories") for entry in spec.obs.values()),
        f"the encoder {settings.encoder}": settings.encoder not in ("auto", "mlp"),
        f"the activation {settings.activation}": settings.activation in ("elu", "silu"),
        "bfloat16": settings.bf16,
        **lacking,
    }
    weights = sum(parameter.numel() for name, parameter in policy.named_parameters() if not name.startswith("shift."))
    if weights <= FEW_WEIGHTS and not any(uncovered.values()):
        run.keep_on_cpu()
    policy.to(run.device)
    uncovered["a device other than the CPU"] = run.device.type != "cpu"
    return run.is_native(updates, weights, next((name for name, is_there in uncovered.items() if is_there), ""))
