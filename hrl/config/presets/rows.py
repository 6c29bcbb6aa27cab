"""What a row of the table of presets is made of."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

Values = Mapping[str, Any]
PPOS = ("PPO", "IPPO", "MAPPO")  # one learner, which presets treat alike
_BUFFER_STEPS, _BUFFER_ENTRIES = 500_000, 250_000_000  # the latter is 1 GB, and binds on pictures


def buffer_steps(entries: int) -> int:
    """The size of a replay buffer whose steps each hold so many numbers."""
    return min(_BUFFER_STEPS, _BUFFER_ENTRIES // max(entries, 1))


class Traits(NamedTuple):
    """The properties by which a preset can suit an environment that it has never seen."""

    goal: bool = False  # it observes achieved_goal and desired_goal
    one_task: bool = False  # that goal is fixed, and a data set is learned from by its rewards
    position_size: int = 0  # the number of entries of achieved_goal
    signals: bool = False  # its agents control traffic lights
    driving: bool = False  # its agents drive vehicles
    has_compute_reward: bool = False
    hints: frozenset[str] = frozenset()  # the keys of its observation that start with hint_
    action_size: int = 0  # of a goal task's action, or how many discrete actions it has
    horizon: int | None = None  # its time limit, if it is known
    state_size: int = 0  # the entries of an agent's observation, without any goals and hints
    discrete: bool = False  # its actions
    batched: bool = False  # it steps many copies as one array
    copies: int | None = None  # how many those are, if that is fixed
    agents: int = 0  # the most that are present at once, if it is a team's environment
    redundant_state: bool = False  # its state() is only its agents' observations in a row
    # Of a road:
    step_length: float = 0.0  # the seconds of one step
    workload: float = 0.0  # the vehicle updates in one step, roughly
    acceleration: float = 1.0  # of the strongest action, in m/s2
    effect_time: float = 0.0  # the seconds for which an agent outlasts its vehicle
    open_road: bool = False  # its agents come and go
    twin: bool = False  # the run can train on a twin that is batched


class Task(NamedTuple):
    """What a preset may ask about the task of a run."""

    name: str
    options: Values  # its env_kwargs, which are empty if it is as shipped
    traits: Callable[[], Traits]  # builds the environment, so it is called only when a row asks


class Preset(NamedTuple):
    """One row of the table."""

    name: str
    policy: str | None  # None stands for every kind of policy
    values: Mapping[str, Values]  # by algorithm
    suits: Callable[[Task], bool] = lambda task: True
    unasked: bool = False  # a run may take it without --preset
    tuned_on: str = ""  # the one task that it suits, if it goes by name
    # Further values that follow from the task's properties and the algorithm.
    fitted: Callable[[Traits, str], Values] | None = None
    needs: str = ""  # what `suits` asks of a task, in words
    many_copies: bool = False  # it may step so many environments that a short run ends no episode
    note: str = ""  # what a run says when it takes this row

    def values_for(
        self, algorithm: str, task: Task, horizon: int | None, agents: int | None, twin: bool
    ) -> Values:
        """Its values on `task`, given any typed `horizon` and `agents`. A `twin` may serve."""
        if self.fitted is None:
            return self.values[algorithm]
        traits = task.traits()
        traits = traits._replace(horizon=horizon or traits.horizon, twin=twin and traits.twin)
        traits = traits._replace(agents=agents or traits.agents)
        copies = {"num_envs": traits.copies} if traits.copies else {}
        return {**self.values[algorithm], **self.fitted(traits, algorithm), **copies}

    def trains(self, policy: str, algorithm: str) -> bool:
        """Whether the row has values for this policy and algorithm."""
        return self.policy in (None, policy) and algorithm in self.values

    def on(self, name: str, changes: Values | None = None, unasked: bool = False) -> Self:
        """This row as it was tuned for the task of that name."""
        values = {alg: {**own, **(changes or {})} for alg, own in self.values.items()}
        tuned = self._replace(values=values, unasked=unasked, tuned_on=name)
        return tuned._replace(suits=lambda task: task.name == name)

    def as_shipped(self) -> Self:
        """This row for its task with no option changed, apart from the time limit."""
        return self._replace(
            suits=lambda task: self.suits(task) and task.options.keys() <= {"horizon"}
        )


class ByLevel(NamedTuple):
    """One value for the top level and one for every level below it, at any depth."""

    top: Any
    below: Any

    def spread(self, levels: int) -> list[Any]:
        return [self.top, *[self.below] * (levels - 1)]


class ByRole(NamedTuple):
    """One value for every level that sets subgoals, and one for the worker."""

    manager: Any
    worker: Any

    def spread(self, levels: int) -> list[Any]:
        return [*[self.manager] * (levels - 1), self.worker]


class ByPeriod(NamedTuple):
    """A value that a method defines as a function of the longest `meta_period`."""

    of: Callable[[int], float]
