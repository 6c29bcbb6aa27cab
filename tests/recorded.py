"""Small data sets whose numbers can be worked out by hand, and tasks that go with them."""

import gymnasium
import numpy as np
from gymnasium import spaces
from toys import SMALL

from hrl import RLAlgorithm
from hrl.experiments.training import policy_class

LENGTHS = (3, 1, 6, 2)


class Line(gymnasium.Env):
    """The state is (episode, step), and the position repeats it. Actions lie in 0 to 4."""

    action_space = spaces.Box(0, 4, (1,))
    observation_space = spaces.Dict(
        {key: spaces.Box(-50, 50, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.array([self.np_random.integers(10, 40), 0], np.float32)
        return self._observe(), {}

    def step(self, action):
        self.x = self.x + np.float32([0, 1])
        return self._observe(), 0.0, False, bool(self.x[1] >= 5), {}

    def _observe(self):
        return {"observation": self.x, "achieved_goal": self.x, "desired_goal": np.zeros(2, "f")}


def arrays(lengths=LENGTHS):
    """Episodes of `Line` in OGBench's layout. The action at step t is t / 2, up to 4."""
    rows = np.array([(e, t) for e, length in enumerate(lengths) for t in range(length + 1)], "f")
    is_last = rows[:, 1] == np.take(lengths, rows[:, 0].astype(int))
    return {"observations": rows, "actions": (rows[:, 1:] / 2).clip(0, 4), "terminals": is_last}


def saved(path="data.npz", lengths=LENGTHS, **changes):
    """Write those episodes. A change of None leaves an array out."""
    np.savez(path, **{k: v for k, v in (arrays(lengths) | changes).items() if v is not None})
    return path


def built(dataset, algorithm="IQL", env=Line, policy="fcnet", loop=(), **settings):
    small = (
        SMALL if dict(loop).get("online_after") is not None else {"layers": [16], "batch_size": 8}
    )
    kind = policy_class(policy, algorithm)
    return RLAlgorithm(kind, env, dataset=dataset, policy_kwargs=small | settings, **dict(loop))


CORNERS = np.array([[-2.0, -2], [2, -2], [2, 2], [-2, 2]])


class Horseshoe(gymnasium.Env):
    """Three corridors join the `CORNERS` in their order, and the task leads from first to last.

    With `recording`, an episode runs along one corridor, so none shows a turn. A point slides along
    the walls.
    """

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(
        {key: spaces.Box(-3, 3, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    def __init__(self, recording=False):
        self.recording = recording

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start, self.goal, self.t = CORNERS[0], CORNERS[3], 0
        if self.recording:
            first = self.np_random.integers(3)
            start, self.goal = self.np_random.permutation(CORNERS[first : first + 2])
        self.x = start + self.np_random.uniform(-0.5, 0.5, 2)
        return self._observe(), {}

    def step(self, action):
        for along in 0.5 * np.diag(action):
            moved = (self.x + along).clip(-3, 3)
            self.x = moved if moved[0] > 1 or abs(moved[1]) > 1 else self.x
        self.t += 1
        arrived = bool(np.linalg.norm(self.x - self.goal) < 0.5)
        return self._observe(), arrived - 1.0, arrived, self.t >= 50, {"success": arrived}

    def _observe(self):
        x, goal = self.x.astype("f"), self.goal.astype("f")
        return {"observation": x, "achieved_goal": x, "desired_goal": goal}


def straight(observation, info):
    """A controller for `Horseshoe`."""
    return (
        0.7 * (way := observation["desired_goal"] - observation["achieved_goal"]) / abs(way).max()
    )
