"""Who is in a team, and how agents whose spaces differ in size can share a policy.

For a shared policy, each array of the observation is padded with zeros. Continuous actions become
[-1, 1] in as many entries as the widest agent has, and the choices that an agent lacks are masked.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from hrl.config.team import TeamConfig
from hrl.envs.adapters.wrappers import attribute
from hrl.envs.spaces import Bounds, Part
from hrl.envs.spec import AgentSpec, reward_size
from hrl.envs.teams.protocol import first_step, global_state, next_step
from hrl.errors import UserError

MAX_SLOTS = 10_000


class AgentAdapter:
    """Translates between an agent's `own` spaces and a row in the layout of its policy.

    Args:
        number: which id it has, if the policy sees one.

    Attributes:
        entries, actions: where its observation and its action lie in the policy's.
        blank: the policy's observation without those entries.
        box: the bounds of its action, if the policy's is in [-1, 1].
    """

    def __init__(self, own: AgentSpec, policy: AgentSpec, number: int = 0) -> None:
        self.own, self.blank = own, np.zeros(policy.observation_size, np.float32)
        self.entries: slice | np.ndarray = slice(own.observation_size)
        self.actions: slice | np.ndarray = slice(own.action_size)
        self.box = None
        if own == policy:
            return
        mask, starts = policy.id_entries.stop, [head.start for head in policy.head_entries]
        held = [start + i for start, n in zip(starts, own.heads, strict=False) for i in range(n)]
        places = _places(own, policy.parts, policy.subgoal_indices)
        self.entries = np.concatenate([places, mask + np.array(held, int)])
        self.blank[[mask + start for start in starts[len(own.heads) :]]] = 1  # heads that it lacks
        self.blank[policy.id_entries][number : number + 1] = 1
        if own.choices:
            self.actions = np.array(held)
        elif own != replace(policy, ids=0):
            self.box = np.array(own.action_bounds)

    def observe(self, row: np.ndarray, observation: Any, info: Any, last: Any = False) -> None:
        """Write an observation into `row`, or a batch of them into its rows."""
        row[..., : len(self.blank)] = self.blank
        row[..., self.entries] = self.own.flatten(observation, info, last, row.shape[:-1])

    def own_actions(self, rows: np.ndarray) -> np.ndarray:
        """[N, A] its flat actions, from its policy's."""
        actions = rows[:, self.actions]
        if self.box is None:
            return actions
        low, high = self.box
        return low + (actions + 1) / 2 * (high - low)

    def action(self, row: np.ndarray) -> Any:
        """The action in `row`, as the environment takes it."""
        return self.own.env_actions(self.own_actions(row[None]))[0]


@dataclass(frozen=True, kw_only=True)
class TeamSpec:
    """The agents of an environment, and the slots that they take in arrays."""

    tasks: tuple[AgentSpec, ...]  # the distinct specs among the agents
    agents: Mapping[str, int]  # each one's index in `tasks`; empty if not known ahead
    slots: int
    shared: bool
    state: AgentSpec | None = None  # its observation is `env.state()`, if the critics read that
    keyed: bool = True  # the environment gives and takes dictionaries by agent
    aligns_goals: bool = False  # for a shared hierarchy whose agents declare different subgoals
    ids: tuple[str, ...] = ()  # the agents that a shared policy tells apart, in order

    @classmethod
    def of_one(cls, spec: AgentSpec) -> Self:
        """The team of a single-agent environment."""
        return cls(tasks=(spec,), agents={}, slots=1, shared=True, keyed=False)

    @classmethod
    def of(cls, env: Any, config: TeamConfig) -> Self:
        """Describe a PettingZoo parallel environment, or raise if it cannot be trained on."""
        known = sorted(getattr(env, "possible_agents", ()), key=str)
        if not known and not config.shared:
            raise UserError(
                "the environment has no possible_agents, so its agents cannot have a policy each; "
                "use --shared"
            )
        slots = (config.shared and config.n_agents) or getattr(env, "max_num_agents", len(known))
        if not 0 < slots <= MAX_SLOTS:
            raise UserError(
                f"the team would have {slots or 'an unknown number of'} slots; use --shared, and "
                f"set --n_agents to the most agents that are present at once, up to {MAX_SLOTS}"
            )
        reads_state = config.is_central and config.global_state
        present = first_step(env, seed=0).live if reads_state or not known else []
        own = [_spec_of(env, agent) for agent in known or present[:1]]
        size = reward_size(env, partial(_first_reward, env))
        own = [replace(spec, reward_size=size) for spec in own]
        specs = tuple(dict.fromkeys(own))
        # An agent that takes any free slot, as a vehicle does, is one of a crowd.
        has_ids = config.shared and config.agent_ids and 1 < len(known) <= slots
        return cls(
            tasks=specs,
            agents={str(agent): specs.index(own[i]) for i, agent in enumerate(known)},
            slots=slots if config.shared else len(known),
            shared=config.shared,
            state=_state_of(env) if reads_state else None,
            ids=tuple(map(str, known)) if has_ids else (),
        )

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild a spec from its `dataclasses.asdict`, as read back from JSON."""
        rebuilt: dict[str, Any] = {
            "tasks": tuple(AgentSpec.from_json(spec) for spec in data["tasks"]),
            "agents": dict(sorted(data["agents"].items())),
            "state": data["state"] and AgentSpec.from_json(data["state"]),
            "ids": tuple(data.get("ids", ())),
        }
        return cls(**{**data, **rebuilt})

    @cached_property
    def policies(self) -> tuple[AgentSpec, ...]:
        """The spec of each policy: the shared one, or one for each slot."""
        if self.shared:
            return (replace(common_spec(self.tasks, self.aligns_goals), ids=len(self.ids)),)
        return tuple(self.tasks[index] for index in self.agents.values())

    @cached_property
    def fixed_slots(self) -> dict[str, int]:
        """Each agent's slot, if all fit. Otherwise empty, and a newcomer takes the lowest free."""
        fits = len(self.agents) <= self.slots
        return {name: slot for slot, name in enumerate(self.agents)} if fits else {}

    @cached_property
    def observation_size(self) -> int:
        """The length of a slot's row. A policy that needs fewer entries reads the first ones."""
        return max(spec.observation_size for spec in self.policies)

    @property
    def one_head(self) -> bool:
        """Whether the choices of an agent are all combinations of its action's entries."""
        return any(task.one_head for task in self.tasks)

    def with_one_head(self) -> Self:
        """This team, with one head for each discrete action of several entries."""
        tasks = (replace(t, one_head=True) if len(t.heads) > 1 else t for t in self.tasks)
        return replace(self, tasks=tuple(tasks))

    @cached_property
    def _adapters(self) -> dict[tuple[int, int], AgentAdapter]:
        return {}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.ids)}

    def adapter(self, agent: Any) -> AgentAdapter:
        """The adapter of an agent. A policy that equal agents share also takes unknown ones."""
        kind = 0 if self.shared and len(self.tasks) == 1 else self.agents.get(str(agent))
        if kind is None:
            raise UserError(
                f"there is no policy for the agent {agent!r}; the team is {', '.join(self.agents)}"
            )
        key = kind, self._number(str(agent)) if self.ids else 0
        if key not in self._adapters:
            own = self.tasks[kind]
            self._adapters[key] = AgentAdapter(
                own, self.policies[0] if self.shared else own, key[1]
            )
        return self._adapters[key]

    def _number(self, name: str) -> int:
        """An agent's id. Agents that the policy never saw take the known ids in turn."""
        if name not in self._numbers:
            self._numbers[name] = len(self._numbers) % len(self.ids)
            warnings.warn(
                f"the policy has ids for {len(self.ids)} agents, so others act as one of those; "
                "for teams of any size, train with --no_agent_ids",
                stacklevel=1,
            )
        return self._numbers[name]


def common_spec(specs: Sequence[AgentSpec], aligns_goals: bool = False) -> AgentSpec:
    """The smallest spec that holds each of `specs`.

    Args:
        aligns_goals: gather every agent's subgoal entries in one block at the end.
    """
    first = specs[0]
    if len(set(specs)) == 1:
        return first
    for spec in specs:
        _check_alike(first, spec)
    groups = zip(*(spec.parts for spec in specs), strict=True)
    parts = tuple(max(group, key=lambda part: part.size) for group in groups)
    declared, block = [_declared_goals(spec, parts) for spec in specs], None
    if aligns_goals:
        goals = [len(spec.subgoal_indices or ()) for spec in specs]
        start = max(spec.parts[0].size - n for spec, n in zip(specs, goals, strict=True))
        block = tuple(range(start, start + max(goals)))
        parts = (parts[0]._replace(shape=(start + max(goals),)),)
        declared = [declared[goals.index(max(goals))] | {"subgoal_indices": block}]
    ends = np.zeros((len(specs), 2, sum(part.size for part in parts)))
    for own, spec in zip(ends, specs, strict=True):
        own[:, _places(spec, parts, block)] = spec.observation_bounds
    width = max(spec.action_size for spec in specs)
    heads = np.max(list(zip_longest(*(spec.heads for spec in specs), fillvalue=0)) or [(0,)], 1)
    unit = np.ones(width)
    common = AgentSpec(
        parts=parts,
        observation_bounds=Bounds.of(ends[:, 0].min(0), ends[:, 1].max(0)),
        action_shape=heads.shape[: len(heads) > 1] if first.choices else (width,),
        action_dtype="int64" if first.choices else "float32",
        action_bounds=Bounds.of(0 * heads, heads - 1) if first.choices else Bounds.of(-unit, unit),
        reward_size=first.reward_size,
        sees_approaches=first.sees_approaches,
        finds_pictures=first.finds_pictures,
    )
    return replace(common, **declared[0]) if all(d == declared[0] for d in declared) else common


def goals_differ(specs: Sequence[AgentSpec]) -> bool:
    """Whether agents that each observe one vector declare different subgoal entries."""
    flat = all(len(spec.parts) == 1 and len(spec.parts[0].shape) == 1 for spec in specs)
    goals = {spec.subgoal_indices for spec in specs}
    return flat and all(goals) and len(goals) > 1


def _places(own: AgentSpec, common: Sequence[Part], goals: Sequence[int] | None) -> np.ndarray:
    """Like `_entries`, but with the agent's subgoal entries at the start of the common `goals`."""
    places, mine = _entries(own.parts, common), list(own.subgoal_indices or ())
    if goals and mine and places[mine].tolist() != list(goals):
        others = np.delete(np.arange(len(places)), mine)
        places[others], places[mine] = np.arange(len(others)), goals[: len(mine)]
    return places


def _check_alike(first: AgentSpec, other: AgentSpec) -> None:
    def outline(spec: AgentSpec) -> str:
        """The shapes of the arrays without their first axes, which alone can be padded."""
        shapes = ([] if p.categories else ["n", *map(str, p.shape[1:])] for p in spec.parts)
        return ", ".join(
            f"{part} ({' x '.join(shape) or 'Discrete'})"
            for part, shape in zip(spec.parts, shapes, strict=True)
        )

    fix = "so they cannot share a policy; use --no_shared"
    if bool(first.choices) != bool(other.choices):
        raise UserError(f"some agents have discrete actions and some continuous ones, {fix}")
    if outline(first) != outline(other):
        raise UserError(f"one agent sees {outline(first)} and another {outline(other)}, {fix}")


def _entries(own: Sequence[Part], common: Sequence[Part]) -> np.ndarray:
    """Where the entries of the `own` parts lie among those of the `common` ones."""
    starts = np.cumsum([0, *(part.size for part in common[:-1])])
    pairs = zip(starts, own, strict=True)
    return np.concatenate([start + np.arange(part.size) for start, part in pairs])


def _declared_goals(spec: AgentSpec, common: Sequence[Part]) -> dict[str, Any]:
    moved = dict(enumerate(_entries(spec.parts, common).tolist()))
    indices = spec.subgoal_indices and tuple(moved.get(i, -1) for i in spec.subgoal_indices)
    return {
        "subgoal_indices": indices,
        "subgoal_bounds": spec.subgoal_bounds,
        "relative_subgoal_bounds": spec.relative_subgoal_bounds,
    }


def _spec_of(env: Any, agent: Any) -> AgentSpec:
    observations, actions = env.observation_space(agent), env.action_space(agent)
    try:
        return AgentSpec.from_spaces(observations, actions, partial(_declared, env, agent))
    except UserError as error:
        raise UserError(f"agent {agent!r}: {error}") from None


def _first_reward(env: Any) -> Any:
    agents = first_step(env, seed=0).live
    actions = {agent: _spec_of(env, agent).any_action() for agent in agents}
    return next_step(env, actions).rewards.get(agents[0], 0.0)


def _declared(env: Any, agent: Any, name: str) -> Any:
    value = attribute(env, name)
    return value.get(agent) if isinstance(value, Mapping) else value


def _state_of(env: Any) -> AgentSpec | None:
    state = global_state(env)
    if state is None:
        return None
    space = getattr(env, "state_space", None)
    if space is None:
        space = spaces.Box(-np.inf, np.inf, np.shape(state))
    return AgentSpec.from_spaces(space, spaces.Box(0, 1, (0,)), lambda name: None)
