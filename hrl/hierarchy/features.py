"""The inputs of one level's networks, computed from an observation and a goal."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hrl.config.learner import LevelConfig, NetworkConfig
from hrl.config.policy import PolicySettings
from hrl.envs.adapters.pictures import Picture, find_picture
from hrl.envs.spaces import Bounds, Part
from hrl.envs.spec import AgentSpec
from hrl.errors import UserError
from hrl.hierarchy.goal_space import Box, GoalSpace, in_frame, require_goal_env, scalable
from hrl.hierarchy.rewards import symlog
from hrl.networks.layers import Standardiser

STANDARD_CLIP = 5.0
CLOCK_JITTER = 0.01  # of a tick, which allows for rounding
OFFSET_GAIN = 4.0  # an offset is about linear within a quarter of the goals' spread
_PICTURE_SIZES = ("image_height", "image_width", "image_channels")
_MOST_SLICES = 8  # beyond this many, one gather is quicker
SATURATION = 0.4  # in half-ranges: the direction encoding tells no longer distances apart
_WHOLE = ("all", "without_position", "body")


class ObservationScaler(Standardiser):
    """Scales observations by their bounds, or with `standardise` by the statistics of stored steps.

    With `track_position` it also learns which entries repeat the position, so that a level can be
    kept from seeing it without anyone naming those entries. With `track_clocks` it learns which
    entries count the steps, too.
    """

    repeats: Tensor  # [O, G] whether entry o has always equalled entry g of the position
    changes: Tensor  # [2, O] the least and the greatest change of each entry in one step
    clocks: Tensor  # [O] whether an entry has always changed by one amount, which is not 0

    def __init__(
        self, task: AgentSpec, standardise: bool, track_position: bool, track_clocks: bool = False
    ) -> None:
        super().__init__()
        self.standardise, self.track_position = standardise, track_position
        self.track_clocks = track_clocks
        self._position = slice(task.state_size - task.context_size, task.state_size)
        flags = task.ids + task.choices
        mask = Bounds((0.0,) * flags, (1.0,) * flags)
        box = Box(scalable(Bounds(*map(add, task.observation_bounds, mask))))
        self.register_buffer("shift", box.centre.clone())
        self.register_buffer("scale", 1 / box.half_range)
        self._check_identity()
        self.register_load_state_dict_post_hook(lambda scaler, _: scaler._check_identity())
        if standardise:
            self.register_buffer("count", torch.zeros((), dtype=torch.float64))
            self.register_buffer("sums", torch.zeros(2, box.size, dtype=torch.float64))
        if track_position:
            self.register_buffer("repeats", torch.ones(box.size, task.context_size).bool())
        if track_clocks:
            self.register_buffer("changes", torch.tensor([[3e38], [-3e38]]).repeat(1, box.size))
            self.register_buffer("clocks", torch.zeros(box.size).bool())

    def _check_identity(self) -> None:
        identity = not self.shift.any() and bool((self.scale == 1).all())
        self._is_identity = identity and not self.standardise and not self.track_position

    def record_present(self, observation: np.ndarray, present: np.ndarray) -> None:
        """`record` those of [N, O] observations that are `present`, if any statistic is kept."""
        if (self.standardise or self.track_position) and present.any():
            self.record(torch.as_tensor(observation[present], device=self.shift.device))

    def record_changes(self, change: np.ndarray) -> None:
        """Look for clocks in the [N, O] changes that some steps made to the observation."""
        if len(change):
            least, most = torch.as_tensor(change, device=self.shift.device).aminmax(dim=0)
            least, most = least.minimum(self.changes[0]), most.maximum(self.changes[1])
            self.changes.copy_(torch.stack([least, most]))
            self.clocks.copy_(most - least < CLOCK_JITTER * least.abs())

    def record(self, observation: Tensor) -> None:
        """Update the statistics with [N, O] observations that are being stored."""
        if self.track_position:
            position = observation[:, None, self._position]
            self.repeats.logical_and_((observation.unsqueeze(-1) == position).all(0))
        if self.standardise:
            self._fit(observation)

    def goal_moments(self) -> tuple[Tensor, Tensor]:
        """The [G] centre and spread of achieved and desired goals together.

        Either alone can be constant: a task may have one goal, or an object that is not yet moved.
        """
        both = slice(self._position.start, 2 * self._position.stop - self._position.start)
        means, spreads = self.shift[both].view(2, -1), 1 / self.scale[both].view(2, -1)
        centre = means.mean(0)
        return centre, (spreads.square() + (means - centre).square()).mean(0).sqrt()

    def forward(self, observation: Tensor, entries: slice, view: str = "all") -> Tensor:
        """Some `entries` of [..., O] observations, scaled. Those that `view` hides are 0."""
        is_whole = entries == slice(observation.shape[-1])
        scaled = observation if is_whole else observation[..., entries]
        if not self._is_identity:
            shift, scale = self.shift, self.scale
            scale = scale.masked_fill(self.repeats.any(1), 0) if view != "all" else scale
            scale = scale.masked_fill(self.clocks, 0) if view == "body" else scale
            if not is_whole:
                shift, scale = shift[entries], scale[entries]
            scaled = (scaled - shift) * scale
        return scaled.clamp(-STANDARD_CLIP, STANDARD_CLIP) if self.standardise else scaled


class Progress(nn.Module):
    """The fraction p of training that is done. Calling it gives the fingerprint (p, 1 - p)."""

    share: Tensor

    def __init__(self, fingerprint_range: Bounds) -> None:
        super().__init__()
        self.register_buffer("share", torch.zeros(1))
        self.box = Box(fingerprint_range)

    def forward(self, share: Tensor) -> Tensor:
        return self.box.from_unit(torch.cat([2 * share - 1, 1 - 2 * share], -1))


def fourier_features(unit: Tensor) -> Tensor:
    """Sines and cosines at the frequencies pi and 2 pi, with which a small network fits walls."""
    angles = math.pi * torch.cat([unit, 2 * unit], -1)
    return torch.cat([angles.sin(), angles.cos()], -1)


def direction_features(offset: Tensor) -> Tensor:
    """The direction of an offset, and its length, up to `SATURATION`.

    A far goal then looks like a near one in the same direction, and one gait serves both.
    """
    distance = offset.norm(dim=-1, keepdim=True)
    return torch.cat(
        [2 * offset / (distance + 1e-6), (2 / SATURATION * distance).clamp(max=2) - 1], -1
    )


def offset_features(goal: Tensor, position: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    """The standardised goal, and its offset from the position on a log scale.

    The log scale resolves the last stretch to a goal, and keeps a far goal within range.
    """
    standard = ((goal - centre) / spread).clamp(-STANDARD_CLIP, STANDARD_CLIP)
    return torch.cat([standard, symlog(OFFSET_GAIN * (goal - position) / spread)], -1)


class Inputs:
    """Concatenates parts of the observation, the level's goal, any ids and the action mask.

    Args:
        goals: the space of the level's goal.
        choices: the number of entries in the action mask.
        task_id: where the observation has a one-hot id, if it does.
    """

    def __init__(
        self,
        task: AgentSpec,
        config: LevelConfig,
        scaler: ObservationScaler,
        context: GoalSpace | None,
        goals: GoalSpace | None,
        choices: int = 0,
        fingerprint: Progress | None = None,
        task_id: range = range(0),
    ) -> None:
        if config.goal_encoding != "plain" and goals is None:
            raise UserError(
                f"goal_encoding is {config.goal_encoding} for a top level that has no goal; "
                "use plain there, or an observation with achieved_goal and desired_goal"
            )
        self.config, self._goals, self.choices = config, goals, choices
        self.fingerprint, self._task_id = fingerprint, task_id
        self._agent_id = task.id_entries if task.ids else None
        self._goal_moments = scaler.goal_moments if goals is context else None
        picture, network = picture_of(task, config.network), config.network
        if picture:
            sizes = dict(zip(_PICTURE_SIZES, picture.shape, strict=True))
            self.config = replace(config, network=replace(network, **sizes))  # type: ignore[arg-type]
        rest = np.setdiff1d(np.arange(task.state_size), picture.entries if picture else [])
        self.without_picture = _entries(scaler, rest)
        seen = _kept(rest, network, task_id)
        seen = np.concatenate([picture.entries, seen]) if picture and network.convolves else seen
        self._views = [_view(name, task, scaler, context, seen) for name in config.state_parts]
        if config.network.convolves and config.state_parts[0] not in _WHOLE:
            raise UserError(
                "model_type conv reads the whole state's picture; begin state_inputs with all"
            )
        self._heading = None
        if config.heading_key is not None:
            self._heading, part = task.find(config.heading_key, "heading_key")
            if (
                config.goal_encoding != "direction"
                or not goals
                or (goals.size, part.size) != (2, 2)
            ):
                raise UserError(
                    "heading_key needs goal_encoding direction, and a heading and goals of two "
                    "entries each; change those, or use --heading_key none at that level"
                )
        goal = None if goals is None else torch.zeros(goals.size)
        self.size = len(self(torch.zeros(task.observation_size), goal))
        self.state_size = len(self.state(torch.zeros(task.observation_size)))

    def state(self, observation: Tensor) -> Tensor:
        """The first inputs, which depend on no goal."""
        return torch.cat([view(observation) for view in self._views], -1)

    def __call__(
        self, observation: Tensor, goal: Tensor | None, progress: Tensor | None = None
    ) -> Tensor:
        """[..., size] inputs, from [..., O] observations and [..., G] goals.

        Args:
            progress: [..., 1] the fingerprint's p, if it is not the current one.
        """
        parts = [view(observation) for view in self._views]
        if self.fingerprint:
            share = self.fingerprint.share if progress is None else progress
            parts.append(self.fingerprint(share).expand(*observation.shape[:-1], -1))
        if self._goals is not None and goal is not None:
            parts += self._encode(self._goals, observation, goal)
        if self._agent_id:
            parts.append(observation[..., self._agent_id])
        if self._task_id:
            parts.append(observation[..., self._task_id.start : self._task_id.stop])
        if self.choices:
            parts.append(observation[..., -self.choices :])
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def _encode(self, goals: GoalSpace, observation: Tensor, goal: Tensor) -> list[Tensor]:
        if self.config.goal_encoding == "direction":
            offset = goal - goals.project(observation)
            if self._heading is None:
                return [direction_features(offset / goals.half_range)]
            ahead = in_frame(offset, observation[..., self._heading])
            return [direction_features(ahead / goals.half_range.mean())]
        if self.config.goal_encoding == "offset":
            moments = self._goal_moments or (lambda: (goals.centre, goals.half_range))
            return [offset_features(goal, goals.project(observation), *moments())]
        action = goals.action(observation, goal)
        if self.config.goal_encoding == "plain":
            return [goals.from_unit(action) if self.config.unscaled_goals else action]
        here = goals.to_unit(goals.project(observation))
        return [action, fourier_features(torch.cat([here, action], -1))]


def picture_of(task: AgentSpec, network: NetworkConfig) -> Picture | None:
    """The observation's picture, if the networks convolve or ignore one."""
    if not network.image_size:
        return None
    given: Any = tuple(getattr(network, name) for name in _PICTURE_SIZES)
    parts = task.parts if task.finds_pictures else [Part((), (task.state_size,))]
    if (picture := find_picture(parts, given)) is None:
        raise UserError(
            f"the image has {network.image_size} entries and the whole state {task.state_size}, "
            "with no array of that size or with a picture's axes; correct image_height, "
            "image_width and image_channels, or leave out model_type and ignore_image"
        )
    for name, size, found in zip(_PICTURE_SIZES, given, picture.shape, strict=True):
        if size not in (found, getattr(NetworkConfig, name)):
            raise UserError(
                f"{name} is {size}, and the observation's picture has {found}; leave it out"
            )
    return picture


def _view(
    name: str,
    task: AgentSpec,
    scaler: ObservationScaler,
    context: GoalSpace | None,
    whole: np.ndarray,
) -> Callable[[Tensor], Tensor]:
    """The function that reads one item of `state_inputs`. `all` stands for the entries `whole`."""
    if name in ("position", "without_position", "body"):
        require_goal_env(task, f"state_inputs {name}")
    if name == "position" and context is not None:
        return lambda observation: context.to_unit(context.project(observation))
    if name not in _WHOLE:
        return partial(scaler.forward, entries=task.find(name, "state_inputs")[0])
    return _entries(scaler, whole, name)


def _entries(
    scaler: ObservationScaler, entries: np.ndarray, view: str = "all"
) -> Callable[[Tensor], Tensor]:
    """The function that takes those entries of observations, in that order, and scales them."""
    scaled = partial(scaler.forward, view=view)
    runs = np.split(entries, np.flatnonzero(np.diff(entries) != 1) + 1)
    if len(runs) > _MOST_SLICES:
        name = f"entries_{len(scaler._buffers)}"  # a buffer moves to the device with the scaler
        scaler.register_buffer(name, torch.from_numpy(entries), persistent=False)
        return lambda seen: scaled(seen, slice(None)).index_select(-1, getattr(scaler, name))
    slices = [slice(int(r[0]) or None, int(r[-1]) + 1) if len(r) else slice(0) for r in runs]
    if len(slices) == 1:
        return partial(scaled, entries=slices[0])
    return lambda seen: torch.cat([scaled(seen, piece) for piece in slices], -1)


def _kept(rest: np.ndarray, network: NetworkConfig, task_id: range) -> np.ndarray:
    """The entries of `rest`, the state without its image, that are neither ignored nor an id."""
    dropped = list(network.ignore_flat_channels)
    if dropped and max(dropped) >= len(rest):
        raise UserError(
            f"ignore_flat_channels names entry {max(dropped)}; use entries below {len(rest)}"
        )
    return np.setdiff1d(np.delete(rest, dropped), task_id)


def task_id_entries(task: AgentSpec, settings: PolicySettings) -> range:
    """Where the one-hot id lies, if there is one: at the end of the observation's first array."""
    count, end = settings.experience.num_tasks or task.num_tasks or 1, task.parts[0].size
    if task.num_tasks not in (None, count):
        raise UserError(
            f"num_tasks is {count}, and the environment's observation tells {task.num_tasks} "
            "apart; leave num_tasks out"
        )
    if count == 1:
        return range(0)
    entries = range(end - count, end)
    bounds = task.observation_bounds.take(tuple(entries)) if count <= end else None
    if bounds != ((0,) * count, (1,) * count):
        raise UserError(
            f"num_tasks is {count}, and the observation does not end with {count} entries from 0 "
            "to 1; leave num_tasks out, or add a one-hot id with hrl.envs.MultiTask"
        )
    return entries
