"""The old `gym` interface (0.21 to 0.26), adapted by duck typing: `gym` itself is not needed."""

import inspect
from typing import Any

import gymnasium
from gymnasium import spaces

from hrl.errors import UserError

# The optional attributes of an environment that hrl reads.
_DECLARED = (
    *("compute_reward", "reward_dim", "subgoal_indices", "subgoal_thresholds"),
    *("subgoal_space", "relative_subgoal_space", "compute_terminated", "action_masks"),
)


def is_modern(env: Any) -> bool:
    """Whether `env` has Gymnasium's interface."""
    return isinstance(env, gymnasium.Env) and _takes(env, "seed") and _takes(env, "options")


def _takes(env: Any, keyword: str) -> bool:
    """Whether `reset` takes `keyword`. Wrappers pass on any, so the innermost decides."""
    parameters = inspect.signature(getattr(env, "unwrapped", env).reset).parameters.values()
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in parameters)


class OldGymEnv(gymnasium.Env):
    """An old-style environment behind Gymnasium's interface.

    `done` counts as a time limit if `info["TimeLimit.truncated"]` says so, or else at `horizon`.
    """

    def __init__(self, env: Any, horizon: int | None) -> None:
        self.env = env
        self.observation_space = converted(env.observation_space)
        self.action_space = converted(env.action_space)
        self.takes_seed = _takes(env, "seed")
        self._horizon, self._steps = horizon, 0
        metadata = getattr(env, "metadata", None) or {}
        self.metadata = {"render_modes": metadata.get("render.modes", []), **metadata}
        for name in _DECLARED:
            for owner in (getattr(env, "unwrapped", env), env):
                if hasattr(owner, name):
                    setattr(self, name, getattr(owner, name))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        if self.takes_seed:
            result = self.env.reset(seed=seed)
        else:
            if seed is not None and hasattr(self.env, "seed"):
                self.env.seed(seed)
            result = self.env.reset()
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        return result if has_info else (result, {})

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._steps += 1
        if not isinstance(result, tuple) or len(result) != 4:
            return result
        observation, reward, done, info = result
        timeout = bool((info or {}).get("TimeLimit.truncated", self._steps == self._horizon))
        return observation, reward, bool(done) and not timeout, bool(done) and timeout, info

    def render(self) -> Any:
        inner = getattr(self.env, "unwrapped", self.env)
        if "mode" in inspect.signature(inner.render).parameters:
            return self.env.render(mode=self.render_mode)
        inner.render_mode = self.render_mode
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def converted(space: Any) -> gymnasium.Space:
    """A space of the old `gym` as Gymnasium's."""
    if isinstance(space, gymnasium.Space):
        return space
    match type(space).__name__:
        case "Box":
            return spaces.Box(space.low, space.high, space.shape, space.dtype)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Dict":
            return spaces.Dict({key: converted(part) for key, part in space.spaces.items()})
        case "Tuple":
            return spaces.Tuple(converted(part) for part in space.spaces)
    raise UserError(f"{space!r} is not a space that hrl knows; use gymnasium.spaces.Box or Dict")
