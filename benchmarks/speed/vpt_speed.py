"""Where the time of `finetune --preset minecraft` goes, with a random 1x network and the tests' stand-in for the game.

From the repository's root: python -m benchmarks.speed.vpt_speed
"""

import json
import tempfile
from pathlib import Path

import pytest
import torch

import outrider
from outrider.data.formats import vpt_files
from outrider.nets.vpt import VPT
from tests.methods import minecraft

SIZES = {"hidsize": 1024, "attention_heads": 8, "impala_width": 4, "n_recurrence_layers": 4}
SIZES |= {"img_shape": [128, 128, 3], "attention_memory_size": 256, "timesteps": 128}

if __name__ == "__main__":
    minecraft.install(pytest.MonkeyPatch())
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), minecraft.model(**SIZES)
        weights = VPT(vpt_files.sizes_of(model), vpt_files.ACTION).state_dict()
        torch.save({vpt_files.original_name(key): tensor for key, tensor in weights.items()}, folder / "1x.weights")
        (folder / "1x.json").write_text(json.dumps(model))
        base = {"path": folder / "1x.json", "weights": folder / "1x.weights"}
        brief = {"steps": 1, "env.workers": 0, "eval.episodes": 1, "eval.max_steps": 1}
        result = outrider.train("finetune", preset="minecraft", base=base, out=folder / "run", quiet=True, **brief)
        row = json.loads((folder / "run" / "metrics.jsonl").read_text())
        print({key: result[key] for key in ("env_steps", "updates", "trained_parameters", "cpu_seconds")})
        print({key: value for key, value in row.items() if key.startswith("time/")})
        print({path.name: path.stat().st_size for path in folder.glob("run/*.safetensors")})
