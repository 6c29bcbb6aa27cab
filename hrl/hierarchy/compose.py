"""Builds a run's method from the published methods that its flags select, and the user's own."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hrl.config.fields import options
from hrl.config.hierarchy import HierarchyConfig
from hrl.config.learner import Factories
from hrl.config.policy import PolicySettings, name_of_code
from hrl.envs.registry import imported
from hrl.envs.spaces import Bounds
from hrl.errors import UserError, did_you_mean
from hrl.hierarchy import cher, hac, hiro, mega
from hrl.hierarchy.goal_space import CodeSpace, GoalSpace
from hrl.hierarchy.method import SETUP_SEED, Method
from hrl.hierarchy.planner.guidance import Guidance
from hrl.hierarchy.planner.planner import Planner
from hrl.networks.draws import all_globals_seeded
from hrl.networks.optim import Adam

# The flags that select each method. Its `super()` is the next one, so HIRO corrects HAC's samples.
PUBLISHED: dict[type[Method], Callable[[HierarchyConfig], Any]] = {
    Planner: lambda flags: flags.planner,
    Guidance: lambda flags: flags.planner_loss,
    mega.MEGA: lambda flags: flags.frontier_rate,
    cher.CHER: lambda flags: flags.connected_gradients,
    hiro.HIRO: lambda flags: flags.off_policy_corrections,
    hac.HAC: lambda flags: flags.subgoal_penalty,
    hac.Hindsight: lambda flags: flags.hindsight and not flags.subgoal_penalty,
    hac.EarlyReturn: lambda flags: flags.early_return,
    hac.SparseReward: lambda flags: flags.intrinsic_reward_type == "sparse",
}
_ACTING_HOOKS = (
    "encode",
    "episode_state",
    "before_step",
    "decides_now",
    "period_ends",
    "decide",
    "choose_subgoal",
)
_ATTRIBUTES = ("hierarchy", "goals", "task_goals", "levels", "optimisers", "cooperation")


def method_class(
    hierarchy: HierarchyConfig,
    custom: type[Method] | None,
    of_algorithm: type[Method] | None = None,
) -> type[Method]:
    """One class that inherits from the user's, and then from each method that the flags select."""
    published = [kind for kind, wanted in PUBLISHED.items() if wanted(hierarchy)]
    published += [of_algorithm] if of_algorithm else []
    own = [custom] if custom and custom is not Method else []

    def setup(self: Method) -> None:
        for kind in (*published, *own):
            kind.setup(self)

    first = custom or Method
    members = {"setup": setup, "_is_custom": bool(own), "__module__": first.__module__}
    return type(first.__name__, (*own, _SetupBarrier, *published), members)


class _SetupBarrier(Method):
    """Stops the user's `super().setup()`, so that each method's `setup` runs exactly once."""

    def setup(self) -> None:
        pass


def changes_acting(kind: type[Method]) -> bool:
    """Whether a trained policy needs this class in order to act."""
    return any(getattr(kind, hook) is not getattr(Method, hook) for hook in _ACTING_HOOKS)


def code_named(setting: str, given: Any, example: str) -> Any:
    """The object that is `given` directly or as `module:name`, which imports the module."""
    if not isinstance(given, str):
        return given
    module, _, name = given.partition(":")
    if not (module and name):
        raise UserError(f"{setting} is {given!r}; use my_module:{example}")
    return getattr(imported(module), name, None)


def with_factories(settings: PolicySettings, given: Mapping[str, Any]) -> PolicySettings:
    """`settings` with the network and optimiser factories that `given` names."""
    found = {}
    for name in Factories._fields:
        if given.get(name) is not None:
            found[name] = code_named(name, given[name], "my_function")
            if not callable(found[name]):
                raise UserError(f"{name} {given[name]} is not callable; name a function or a class")
    return replace(settings, factories=Factories(**found))


def method_named(method: Any) -> type[Method]:
    """The class that is given directly, or as `module:Class`."""
    found = code_named("method", method, "MyMethod")
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise UserError(f"method {name_of_code(method)} is no subclass of hrl.Method; name one")
    if any(issubclass(found, kind) for kind in PUBLISHED):
        raise UserError(
            f"{found.__name__} inherits from a published method; inherit from hrl.Method, whose "
            "super() is whichever methods the flags select"
        )
    return found


def with_method(settings: PolicySettings, method: Any) -> PolicySettings:
    """`settings` with the class of `method`, and a checked value for each of its settings."""
    if method is None or settings.hierarchy is None:
        return settings
    kind, given = method_named(method), settings.hierarchy.method_kwargs or {}
    known = options(kind)
    for name in given.keys() - known.keys():
        raise UserError(
            f"{name!r} is not a setting of {kind.__name__}{did_you_mean(name, known)}; "
            f"it has {', '.join(known) or 'none'}"
        )
    values = {}
    for name, option in known.items():
        if name in _ATTRIBUTES or hasattr(Method, name):
            raise UserError(f"{kind.__name__}.{name} hides a name of hrl.Method; rename it")
        values[name] = option.checked(given.get(name, option.default))
        if option.many and not isinstance(values[name], tuple | None):
            values[name] = (values[name],)
    hierarchy = replace(settings.hierarchy, method_kwargs=values or None)
    return replace(settings, hierarchy=hierarchy, method_class=kind)


def make_optimisers(method: Method) -> None:
    """Make the optimisers that `setup` asked for, once the networks are on their device."""
    for name, (network, learning_rate) in method._optimiser_requests.items():
        method.optimisers[name] = Adam(
            {key: p for key, p in network.named_parameters() if p.requires_grad}, learning_rate
        )


def initialise_method(method: Method, seed: int, observations: Bounds) -> None:
    """Run `setup` again under `seed`, and find out which intrinsic rewards can be positive."""
    twin, device = method, method.goals.centre.device
    if method._is_custom:  # the user's reward may have side effects, so it is tried on a twin
        context = copy_context()
        context.run(SETUP_SEED.set, seed)
        goals, task_goals = (x and deepcopy(x).cpu() for x in (method.goals, method.task_goals))
        twin = context.run(type(method), method.hierarchy, goals, task_goals, method.levels)
        method._become(twin)
        make_optimisers(twin.to(device))
    with all_globals_seeded(seed, device), torch.no_grad():
        steps = _trial_steps(twin.goals, observations)
        rewards = [twin.intrinsic_reward(level, *steps) for level in range(1, len(method.levels))]
    method._can_be_positive = [bool((reward > 0).any()) for reward in rewards]


def _trial_steps(goals: GoalSpace, observations: Bounds) -> tuple[Tensor, ...]:
    """Every step between five points of the goal space, with each of them as the subgoal."""
    device = goals.centre.device
    points = goals.from_unit(torch.tensor([[-0.9], [-0.05], [0], [0.05], [0.9]], device=device))
    low, high = torch.tensor(observations, device=device)
    observed = torch.zeros_like(low).clamp(low, high).repeat(len(points), 1)
    if isinstance(goals, CodeSpace):  # which has no inverse
        observed = points[:, :1].clamp(low, high)
        points = goals.project(observed)
    else:
        observed[:, goals.indices] = points
    before, after, subgoal = torch.cartesian_prod(*[torch.arange(len(points))] * 3).unbind(1)
    return tuple(
        each[:, None, None] for each in (observed[before], observed[after], points[subgoal])
    )


@contextmanager
def updating(method: Method | None) -> Iterator[None]:
    """Put the user's method in training mode, except what `setup` left in evaluation mode."""
    if not (method and method._is_custom):
        yield
        return
    for module in method._trainable_modules:
        module.training = True
    try:
        yield
    finally:
        method.eval()
