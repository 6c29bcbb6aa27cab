"""Nested dictionaries and lists of plain data, arrays and generators, as one group of tensors."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

Snapshot = dict[str, Any]


def pack(snapshot: Snapshot) -> dict[str, Tensor]:
    """The tensor `tree` is JSON, in which `{"$tensor": name}` stands for each array."""
    tensors: dict[str, Tensor] = {}

    def set_aside(array: Tensor | np.ndarray | Generator) -> dict[str, str]:
        name = str(len(tensors))
        if isinstance(array, Generator):
            tensors[name] = array.get_state()
        else:
            tensors[name] = array.detach() if isinstance(array, Tensor) else torch.tensor(array)
        return {"$tensor": name}

    tree = bytearray(json.dumps(snapshot, default=set_aside).encode())
    return tensors | {"tree": torch.frombuffer(tree, dtype=torch.uint8)}


def unpack(tensors: Mapping[str, Tensor]) -> Snapshot:
    """What `pack` was given, with CPU tensors for all arrays and generators."""

    def fetch(node: dict[str, Any]) -> Any:
        return tensors[node["$tensor"]] if isinstance(node.get("$tensor"), str) else node

    return json.loads(tensors["tree"].numpy().tobytes(), object_hook=fetch)


def resume_generator(generator: Generator, state: Tensor) -> None:
    """Continue a stored stream. Another kind of device cannot, and derives a new one from it."""
    if len(state) == len(generator.get_state()):
        generator.set_state(state.clone())
    else:
        generator.manual_seed(zlib.crc32(state.numpy().tobytes()))
