"""Which runs the native path covers."""

from collections.abc import Mapping

import torch
from torch import nn

from outrider.core import ranks
from outrider.core.spec import Spec
from outrider.nets.encoders import Encoder, EncoderSettings


def obstacle(spec: Spec, settings: EncoderSettings, policy: nn.Module, others: Mapping[str, object]) -> str:
    """What the run has that the native path lacks, or nothing. `others` are the method's own such things."""
    encoders = [module for module in policy.modules() if isinstance(module, Encoder)]
    found = {
        "a device other than the CPU": next(policy.parameters()).device != torch.device("cpu"),
        "several ranks": ranks.world_size() > 1,
        "images or text": any(entry.kind not in ("vector", "categories") for entry in spec.obs.values()),
        f"the encoder {settings.encoder}": settings.encoder not in ("auto", "mlp"),
        f"the activation {settings.activation}": any(one.dense.activation in ("elu", "silu") for one in encoders),
        "bf16": settings.bf16 is True,
    }
    return next((name for name, is_there in {**found, **others}.items() if is_there), "")
