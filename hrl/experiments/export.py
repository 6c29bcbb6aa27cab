"""`hrl export`: a trained controller as ONNX files."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from io import StringIO
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import hrl
from hrl.envs.adapters.conventions import MASK
from hrl.envs.spaces import ActionPart, Part
from hrl.envs.teams.spec import AgentAdapter, TeamSpec
from hrl.errors import UserError, say
from hrl.hierarchy.controller import BaseController, Controller
from hrl.hierarchy.level import State
from hrl.inference import load_controller, numbered_checkpoint
from hrl.multiagent.controllers import members_of
from hrl.storage import outputs
from hrl.storage.files import path_component

OLDEST_TORCH = "2.10"
STATE = "state"
OPSET = 18


def input_name(part: Part) -> str:
    """`observation`, followed by the keys that lead to `part`."""
    return "/".join(["observation", *map(str, part.path)])


class Graph(nn.Module):
    """A module that maps an environment's observations to its actions, for N episodes at once.

    The controller's state is one [N, S] tensor, minus its initial value, so that zeros begin an
    episode, whatever the state holds.
    """

    def __init__(self, controller: Controller, adapter: AgentAdapter) -> None:
        super().__init__()
        self.controller, self._task = controller, adapter.own
        self._initial = controller.initial_state(1)
        task, size = self._task, controller.task.observation_size
        # Where each entry of the policy's observation lies in the agent's own, or in 0 and 1 after.
        sources = task.observation_size + adapter.blank[:size].astype(int)
        sources[adapter.entries] = np.arange(task.observation_size)
        self._sources = None if task == controller.task else torch.from_numpy(sources)
        self._own_actions = torch.from_numpy(np.arange(controller.actions.size)[adapter.actions])
        self._box = None if adapter.box is None else torch.from_numpy(adapter.box).float()
        self._limits = torch.from_numpy(np.array(task.action_bounds, task.action_dtype))

        self.shapes = {input_name(part): part.shape for part in task.parts}  # of the inputs
        self._parts = task.action_parts or (ActionPart((), task.action_shape, task.action_dtype),)
        self.outputs = ["/".join(["action", *map(str, part.path)]) for part in self._parts]
        if task.choices:
            self._meanings = list(map(torch.from_numpy, task.meanings))
            self._flags = torch.from_numpy(task.mask_flags)
            self.shapes[MASK] = (task.mask_size,)
        if self._initial:
            self.shapes[STATE] = (sum(value.numel() for value in self._initial.values()),)
            self.outputs.append(f"next_{STATE}")

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        given = dict(zip(self.shapes, inputs, strict=True))
        state = self._unpacked(given[STATE]) if self._initial else {}
        action, _, state = self.controller.forward(self._observation(given), state)
        return [*self._actions(action), *([self._packed(state)] if state else [])]

    def _observation(self, given: dict[str, Tensor]) -> Tensor:
        """Flatten the inputs in torch, as `AgentAdapter.observe` does in NumPy."""
        pieces = []
        for part in self._task.parts:
            array = given[input_name(part)]
            if part.categories:
                values = part.categories[0] + torch.arange(part.size, dtype=torch.float32)
                array = (array.unsqueeze(-1) == values).float()
            pieces.append(array.reshape(-1, part.size))
        if self._task.choices:
            pieces.append((given[MASK] != 0).float()[:, self._flags].amin(-1))
        own = torch.cat(pieces, -1)
        if self._sources is None:
            return own
        pad = nn.functional.pad
        return pad(pad(own, (0, 1)), (0, 1), value=1.0)[:, self._sources]

    def _actions(self, row: Tensor) -> list[Tensor]:
        """Convert to the environment's action in torch, as `AgentAdapter.action` does in NumPy."""
        action = row[:, self._own_actions]
        if self._task.choices:
            heads = zip(self._meanings, self._task.head_entries, strict=True)
            action = torch.cat([values[action[:, at].argmax(-1)] for values, at in heads], -1)
        else:
            if self._box is not None:
                action = torch.lerp(self._box[0], self._box[1], (action + 1) / 2)
            action = action.to(self._limits.dtype).maximum(self._limits[0]).minimum(self._limits[1])
        pieces = action.split([prod(part.shape) for part in self._parts], -1)
        return [
            piece.reshape(-1, *part.shape).to(getattr(torch, part.dtype))
            for piece, part in zip(pieces, self._parts, strict=True)
        ]

    def _unpacked(self, packed: Tensor) -> State:
        pieces = packed.split([value.numel() for value in self._initial.values()], -1)
        state = {}
        for (name, first), piece in zip(self._initial.items(), pieces, strict=True):
            change = piece.reshape(-1, *first.shape[1:]).to(first.dtype)
            state[name] = change ^ first if first.dtype == torch.bool else change + first
        return state

    def _packed(self, state: State) -> Tensor:
        pieces = []
        for name, first in self._initial.items():
            change = state[name] ^ first if first.dtype == torch.bool else state[name] - first
            pieces.append(change.float().reshape(-1, first.numel()))
        return torch.cat(pieces, -1)


def export(
    run: Path,
    ckpt_num: int | None,
    out: Path,
    method: str | None = None,
    factory: str | None = None,
) -> None:
    """Write `out`, or one such file for each agent if their policies or spaces differ."""
    if torch.__version__ < OLDEST_TORCH or not all(map(find_spec, ("onnx", "onnxscript"))):
        raise UserError(
            f"export needs ONNX and torch {OLDEST_TORCH} or later; "
            'run pip install ".[export]" in the folder of hrl'
        )
    outputs.check_ending("--out", out, [".onnx"])
    outputs.check_writable(out)
    checkpoint = numbered_checkpoint(run, ckpt_num)
    graphs = _graphs(*load_controller(checkpoint, method, factory))
    paths = [out if a is None else out.with_stem(f"{out.stem}_{path_component(a)}") for a in graphs]
    if len({path.name.lower() for path in paths}) < len(paths):  # names that differ too little
        paths = [path.with_stem(f"{path.stem}_{slot}") for slot, path in enumerate(paths)]
    for path, (agent, graph) in zip(paths, graphs.items(), strict=True):
        about = {"checkpoint": checkpoint.resolve().name, "hrl_version": hrl.__version__}
        outputs.write(path, _onnx(graph, about if agent is None else about | {"agent": agent}))
        say(f"Wrote {path}" + ("" if agent is None else f", for {agent}"))
        for name, shape in graph.shapes.items():
            say(f"  input {name} [{', '.join(map(str, ['N', *shape]))}]")
        say(f"  output {', '.join(graph.outputs)}")


def _graphs(team_spec: TeamSpec, controller: BaseController) -> dict[str | None, Graph]:
    """The graph of each agent, or a single one under None if it serves them all."""
    members = members_of(controller)
    if team_spec.shared and len(team_spec.tasks) == 1 and not team_spec.ids:
        return {None: Graph(members[0], team_spec.adapter(None))}
    return {
        agent: Graph(members[0 if team_spec.shared else slot], team_spec.adapter(agent))
        for slot, agent in enumerate(team_spec.agents)
    }


def _onnx(graph: Graph, about: dict[str, str]) -> bytes:
    # An example with a batch of 1 would fix the batch size.
    examples = [torch.zeros(2, *shape) for shape in graph.shapes.values()]
    batch = torch.export.Dim("N")
    try:
        with torch.no_grad(), _quiet():
            program = torch.onnx.export(
                graph.eval(),
                (examples,),
                input_names=list(graph.shapes),
                output_names=graph.outputs,
                dynamic_shapes=([{0: batch}] * len(examples),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = type(error.__cause__ or error).__name__
        raise UserError(
            f"torch cannot trace this policy ({cause}); write a method's acting hooks and your own "
            "networks as tensor operations, without Python control flow on their values, or act "
            "with hrl.load_policy instead"
        ) from error
    assert program
    model = program.model_proto
    if not all(item.type.tensor_type.shape.dim[0].dim_param for item in model.graph.input):
        raise UserError(
            "tracing this policy fixes its batch size; in a method's acting hooks and your own "
            "networks, write x.shape[0] for len(x) and loop over no rows, or use hrl.load_policy"
        )
    for item in (model.graph, *model.graph.node):
        item.ClearField("metadata_props")  # tracebacks, with paths of this machine
    for key, value in about.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter, which logs its internals and prints a graph that it cannot finish."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)
