"""Replays recorded inputs through exported files, with neither Outrider nor torch: player.py NAME..."""

import json
import sys

import numpy as np
import onnxruntime

onnxruntime.disable_telemetry_events()
for name in sys.argv[1:]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{name}.onnx", options, providers=["CPUExecutionProvider"])
    about = json.loads(session.get_modelmeta().custom_metadata_map["outrider.policy"])
    recorded = dict(np.load(f"{name}.inputs.npz"))
    inputs = {key: np.zeros(one["shape"], one["dtype"]) for key, one in about["inputs"].items()}
    actions = []
    for step in range(len(recorded["first"])):
        inputs |= {key: recorded[key][step : step + 1].astype(inputs[key].dtype) for key in recorded.keys() & inputs}
        outputs = dict(zip(about["outputs"], session.run(list(about["outputs"]), inputs), strict=True))
        inputs |= {key.removeprefix("next_"): value for key, value in outputs.items() if key.startswith("next_")}
        actions.append(np.concatenate([value.ravel() for key, value in outputs.items() if key.startswith("action")]))
    np.save(f"{name}.actions.npy", actions)
assert not {"torch", "outrider"} & sys.modules.keys()
