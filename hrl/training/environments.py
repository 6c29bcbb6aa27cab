"""Building the training and evaluation environments from an algorithm's arguments."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

from hrl.config.policy import PolicySettings
from hrl.config.run import LoopConfig
from hrl.config.team import TeamConfig
from hrl.envs import registry
from hrl.envs.adapters import probes
from hrl.envs.adapters.conventions import without_goal_in_info
from hrl.envs.adapters.goal_box import with_goal_box
from hrl.envs.adapters.info import InfoLayout
from hrl.envs.adapters.libraries import tuple_length
from hrl.envs.adapters.ogbench import has_one_task
from hrl.envs.adapters.old_gym import OldGymEnv
from hrl.envs.adapters.wrappers import attribute
from hrl.envs.array_batch import ArrayBatch, array_batch, fixed_copies
from hrl.envs.batch import EnvBatch, Environments
from hrl.envs.multi_task import MultiTask
from hrl.envs.registry import build_for_pictures
from hrl.envs.spec import AgentSpec
from hrl.envs.teams.batch import TeamBatch
from hrl.envs.teams.protocol import is_team
from hrl.envs.teams.spec import TeamSpec, goals_differ
from hrl.envs.traffic.factory import fitted, for_training, make_env
from hrl.envs.traffic.names import twin_options
from hrl.envs.traffic.scenario import BaseScenario
from hrl.envs.workers.batch import WorkerBatch, shares
from hrl.errors import UserError, warn
from hrl.seeding import globals_kept

MAX_EVALUATION_BATCH = 10  # copies of each evaluation environment; more episodes run in rounds
_SLOTS_IF_UNKNOWN = 1000


class Baseline(NamedTuple):
    """What a road's policy is compared with: a controller, by one of the traffic metrics."""

    controller: str
    metric: str
    make: Callable[[], Any]  # the road under that controller


class Evaluation(NamedTuple):
    """A batch of one evaluation environment, and a label that lists its options."""

    envs: Environments
    label: str
    baseline: Baseline | None = None


class OtherCopies(UserError):
    """The training environment is a vector environment of another number of `copies`."""

    def __init__(self, copies: Any, asked: int) -> None:
        super().__init__(
            f"num_envs is {asked}, and the vector environment has {copies} copies; leave it out"
        )
        self.copies = copies


def name_of(source: Any) -> str:
    """The name to record for an environment that is a name, a callable or an instance."""
    if isinstance(source, str):
        return source
    spec = getattr(source, "spec", None)
    return getattr(spec, "id", None) or getattr(source, "__name__", type(source).__name__)


def _is_instance(source: Any) -> bool:
    return not isinstance(source, str | type) and (hasattr(source, "step") or not callable(source))


def _maker(
    source: Any, config: LoopConfig, options: Mapping[str, Any], shown: bool
) -> Callable[[], Any]:
    if not _is_instance(source):
        kwargs = {**(config.env_kwargs or {}), **options}
        build = build_for_pictures if shown else registry.build
        return partial(build, source, config.horizon, kwargs)
    if config.env_kwargs:
        raise UserError("env_kwargs cannot reach an environment that is built; pass its class")
    return partial(registry.adapted, source, config.horizon)


def _team_spec(env: Any, team: TeamConfig | None) -> TeamSpec:
    if not is_team(env):
        return TeamSpec.of_one(AgentSpec.of(env))
    if team is None:
        raise UserError(
            "this environment has several agents; use run_multi_fcnet.py or run_multi_hrl.py "
            "(--policy multi-fcnet or multi-hrl), or a policy from hrl.multiagent"
        )
    return TeamSpec.of(env, team)


def _batch(first: Any, make: Callable[[], Any], count: int, team_spec: TeamSpec) -> Environments:
    """A batch of `count` environments, or of fewer if `make` returns the same one again."""
    if arrays := array_batch(first, team_spec, count):
        return arrays
    copies = [first, *(make() for _ in range(count - 1))]
    envs = list({id(_innermost(env)): env for env in copies}.values())
    return TeamBatch(envs, team_spec) if team_spec.keyed else EnvBatch(envs, team_spec)


class RunEnvironments(NamedTuple):
    """All the environments of a run."""

    training: Environments
    evaluations: list[Evaluation]

    @property
    def batches(self) -> list[Environments]:
        """The training batch, and then each evaluation's."""
        return [self.training, *(evaluation.envs for evaluation in self.evaluations)]

    def replaced_by(self, build: Callable[[], Self]) -> Self:
        """Call `build`, and close these environments, except the user's that it wraps again."""
        old = self.batches
        if isinstance(self.training, WorkerBatch):  # its copies are ours, and they hold cores
            old.pop(0).close()
        else:
            self.training.release()
        new = build()
        reused = {id(_innermost(envs.envs[0])) for envs in new.batches}
        for envs in old:
            if id(_innermost(envs.envs[0])) not in reused:
                envs.close()
        return new


def run_environments(
    env: Any,
    eval_env: Any,
    config: LoopConfig,
    settings: PolicySettings,
    resumed: TeamSpec | None = None,
) -> RunEnvironments:
    """Build the environments of a run, with the layout of `resumed` if that is given."""
    training = training_envs(env, config, settings, resumed)
    with globals_kept():  # so that training draws the same with evaluation as without
        evaluations = evaluation_envs(eval_env, training.team_spec, config)
    if any(_innermost(e.envs.envs[0]) is _innermost(training.envs[0]) for e in evaluations):
        raise UserError(
            "evaluation would disturb the training environment, which is the same object; "
            "pass a name, a callable, or a second instance"
        )
    return RunEnvironments(training, evaluations)


def training_envs(
    source: Any, config: LoopConfig, settings: PolicySettings, resumed: TeamSpec | None = None
) -> Environments:
    """Build `num_envs` copies of the environment, divided among `env_processes` processes."""
    options = twin_options(source, config.env_kwargs or {}) if config.twin else {}
    make = _maker(source, config, options, config.render)
    make = make if _is_instance(source) else partial(for_training, make)
    make = partial(_as_stored, make, resumed, True) if resumed else make
    make = make if config.dataset is None else partial(_for_datasets, make)
    first = make()
    if (copies := fixed_copies(first)) not in (None, config.num_envs):
        if not _is_instance(source):
            first.close()
        raise OtherCopies(copies, config.num_envs)
    team_spec = _team_spec(first, settings.team)
    if settings.team and not team_spec.keyed and (count := tuple_length(first)) > 1:
        warn(
            f"this environment is taken as one agent whose action has {count} parts; if they are "
            f"{count} agents, give it the attribute n_agents = {count}"
        )
    if settings.hierarchy and team_spec.shared and goals_differ(team_spec.tasks):
        team_spec = replace(team_spec, aligns_goals=resumed.aligns_goals if resumed else True)
    if resumed and len(resumed.tasks) == len(team_spec.tasks):
        team_spec = replace(
            team_spec, tasks=tuple(map(AgentSpec.read_as, team_spec.tasks, resumed.tasks))
        )
    if not team_spec.keyed and _needs_goal_box(team_spec.tasks[0], settings):
        team_spec = TeamSpec.of_one(with_goal_box(_batch(first, make, 1, team_spec)))
    rules = []
    if settings.experience.recomputing and all(task.context_size for task in team_spec.policies):
        one = _batch(first, make, 1, team_spec)
        rules = [probes.goal_rules(one, policy) for policy in range(len(team_spec.policies))]
    layouts = [each.layout for each in rules]
    own, *others = shares(config.num_envs, config.env_processes)
    envs = _batch(first, make, own, team_spec)
    envs.goal_rules, envs.layouts = rules, layouts
    if envs.count < own or (others and _is_instance(source)):
        raise UserError(
            f"num_envs is {config.num_envs} but there is one environment; "
            "pass its name, or a callable that builds a new one each time"
        )
    if not others:
        return envs
    if isinstance(envs, ArrayBatch):
        raise UserError("this task steps all its copies as one array; leave out env_processes")
    build = partial(_copies, registry.registration(source), make, team_spec, layouts)
    return WorkerBatch(envs, build, others, config.ray)


def _as_stored(make: Callable[[], Any], stored: TeamSpec, resumes: bool) -> Any:
    """Call `make`, and adapt the result to the layout that a stored policy was trained on."""
    env = fitted(make, stored, resumes)
    return env if stored.tasks[0].goal_in_info else without_goal_in_info(env)


def _for_datasets(make: Callable[[], Any]) -> Any:
    """Call `make`. A single task is learned from its rewards, and not from goals in hindsight."""
    return without_goal_in_info(env) if has_one_task(env := make()) else env


def _needs_goal_box(task: AgentSpec, settings: PolicySettings) -> bool:
    """Whether the run needs bounds on positions, to sample goals or to scale subgoals."""
    levels = settings.hierarchy
    names_none = levels and levels.goal_indices is None and levels.goal_low is None
    declared = task.subgoal_indices or task.subgoal_bounds or task.relative_subgoal_bounds
    return settings.draws_positions or bool(names_none and not declared)


def _copies(
    register: Callable[[], None],
    make: Any,
    team_spec: TeamSpec,
    layouts: list[InfoLayout],
    count: int,
) -> Environments:
    """Build a worker process's share of the training environments."""
    register()
    envs = _batch(make(), make, count, team_spec)
    if envs.count < count:
        raise UserError("the callable gives the same environment again; build a new one each time")
    envs.layouts = layouts
    return envs


def evaluation_envs(source: Any, trained: TeamSpec, config: LoopConfig) -> list[Evaluation]:
    """The evaluation environments of a name, a callable, an instance, or a list of those."""
    if source is None:
        return []
    if isinstance(source, list | tuple):
        return [found for item in source for found in evaluation_envs(item, trained, config)]
    episodes = max(config.nb_eval_episodes, config.nb_final_eval_episodes or 0)
    evaluations = []
    for options in registry.evaluation_options(source, config.env_kwargs):
        make = _maker(source, config, options, config.render_eval)
        envs = evaluation_batch(make, trained, episodes)
        baseline, road = None, attribute(envs.envs[0], "scenario")
        if isinstance(road, BaseScenario):
            name, horizon = road.controllers[0], config.horizon
            baseline = Baseline(name, road.headline, partial(_under, name, road, horizon))
        evaluations.append(Evaluation(envs, label_of(options), baseline))
    return evaluations


def _under(controller: str, road: BaseScenario, horizon: int | None) -> Any:
    """The environment of a copy of `road` on which a classical controller acts."""
    return registry.adapted(make_env(road.under(controller)), horizon)


def twin_label(name: str, config: LoopConfig) -> str:
    """How the twin of a task differs from it, as text."""
    return label_of(twin_options(name, config.env_kwargs or {}))


def label_of(options: Mapping[str, Any]) -> str:
    """An environment's options as text."""
    return ", ".join(f"{name} {value}" for name, value in options.items())


def evaluation_batch(
    make: Callable[[], Any], trained: TeamSpec | None, episodes: int | None
) -> Environments:
    """Build a batch for `episodes` episodes of each task, or a single copy for None.

    The batch fits the policy of `trained`. Without one, it takes the environment's own agents.
    """
    make = partial(_as_stored, make, trained, False) if trained else make
    first = make()
    tasks = MultiTask.within(first)
    wanted = 1 if episodes is None else episodes * (tasks.count if tasks else 1)
    count = min(wanted, attribute(first, "evaluation_copies") or MAX_EVALUATION_BATCH)
    team_spec = any_team_spec(first) if trained is None else _team_spec_under(trained, first)
    return _batch(first, make, count, team_spec)


def any_team_spec(env: Any) -> TeamSpec:
    """The agents of `env`, each with its own policy if they are known in advance."""
    shared = not getattr(env, "possible_agents", None)
    slots = getattr(env, "max_num_agents", 0) or _SLOTS_IF_UNKNOWN
    return _team_spec(env, TeamConfig(shared=shared, n_agents=slots))


def _team_spec_under(trained: TeamSpec, env: Any) -> TeamSpec:
    """The agents of `env` under the policies of `trained`. A shared policy fits any number."""
    most = getattr(env, "max_num_agents", 0)
    slots = most if most > len(trained.agents) else trained.slots
    team_spec = _team_spec(env, TeamConfig(shared=trained.shared, n_agents=slots))
    team_spec = replace(team_spec, aligns_goals=trained.aligns_goals, ids=trained.ids)
    team_spec = team_spec.with_one_head() if trained.one_head else team_spec

    def outline(team: TeamSpec) -> list[Any]:
        return [(task.parts, task.action_shape, task.heads) for task in team.policies]

    if outline(team_spec) != outline(trained):
        hint = "" if trained.shared else " (only a --shared policy acts for other agents)"
        raise UserError(
            "the spaces of the evaluation environment differ in shape from those that the policy "
            f"trains on; make them agree{hint}"
        )
    return team_spec


def overlap_mode(envs: Environments, config: LoopConfig, settings: PolicySettings) -> str:
    """The `overlap` setting, where `auto` is off if an update would race with the user's `step`."""
    asks_env = not all(rules.are_ours for rules in envs.goal_rules)
    calls_user_code = asks_env or settings.runs_own_code
    return "off" if config.overlap == "auto" and calls_user_code else config.overlap


def _innermost(env: Any) -> object:
    inner = getattr(env, "unwrapped", env)
    return inner.env if isinstance(inner, OldGymEnv) else inner
