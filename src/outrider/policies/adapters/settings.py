"""Which policy is frozen, and what is trained on top of it. The defaults are those of DECKARD's code."""

from dataclasses import dataclass

from outrider.core.settings import setting
from outrider.nets.layers import Bf16


@dataclass(frozen=True)
class BaseSettings:
    path: str = setting("", "a run folder, a policy file, or VPT's .model or .json file", file=True)
    weights: str = setting("", "the .weights or .safetensors file of a VPT base", file=True)
    preset: str = setting("", "without a path: a preset of ppo, which is first trained on this environment")
    steps: int = setting(0, "the budget for training a base by base.preset; 0 keeps the preset's", least=0)
    trust: str = setting("", "your own network or method, if the base names one", code=True)
    temperature: float = setting(0.05, "a DQN base acts by the softmax of its values over this", above=0)
    doubt: float = setting(0.1, "how far a base that can only advise is departed from at first", above=0, most=1)
    bf16: Bf16 = setting(False, "for VPT: its convolutions compute in bfloat16; auto is yes where that is fast")


@dataclass(frozen=True)
class TuneSettings:
    adapters: bool = setting(True, "add adapters and train them; the value head is always new and trained")
    norms: bool = setting(False, "also train every LayerNorm")
    final_layer: bool = setting(False, "also train the layer before the heads")
    policy_head: bool = setting(False, "also train the action heads")
    transformer: bool = setting(False, "also train the memory and all that follows it")
    full: bool = setting(False, "train all the weights of the base")
    factor: int = setting(16, "an adapter's bottleneck is its width over this", least=1)
