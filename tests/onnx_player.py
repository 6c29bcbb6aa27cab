"""Plays recorded inputs through ONNX files, as a colleague without hrl or torch would."""

import sys

for name in ("hrl", "torch", "gymnasium", "onnx"):
    sys.modules[name] = None  # importing it now fails

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

for model in sys.argv[1:]:
    session, recorded = onnxruntime.InferenceSession(model), np.load(f"{model}.in.npz")
    sizes = {item.name: item.shape[1:] for item in session.get_inputs()}
    state = np.zeros((recorded["begins"].shape[1], *sizes.get("state", [0])), np.float32)
    actions = []
    for step, begins in enumerate(recorded["begins"]):
        state[begins] = 0
        inputs = {name: state if name == "state" else recorded[name][step] for name in sizes}
        action, *rest = session.run(None, inputs)
        state = rest[0] if rest else state
        actions.append(action)
    np.save(f"{model}.out.npy", actions)
