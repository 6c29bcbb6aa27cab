"""What every learner has, on or off policy: an actor, optimisers, and a state to save."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, ClassVar

import torch
from torch import Tensor

from hrl.config.algorithms import ALGORITHMS
from hrl.config.learner import LevelConfig
from hrl.errors import UserError
from hrl.networks.actors import Actor
from hrl.networks.layers import LSTM
from hrl.networks.optim import Adam, BaseOptimiser, OwnOptimiser
from hrl.runtime.kernel_traces import defer

Metrics = dict[str, Tensor]  # the mean of each is logged


class BaseLearner(ABC):
    """Trains `actor`, which the controller owns and acts with."""

    actor_class: ClassVar[Callable[..., Actor]]
    acts_by_critics: ClassVar[bool] = False  # so that the actor has no network of its own
    method: ClassVar[Any] = None  # the subclass of `Method` that the algorithm brings, if any
    adam_epsilon: ClassVar[float] = 1e-8
    actor_optimiser: BaseOptimiser | None = None
    critic_optimiser: BaseOptimiser | None = None
    critic_lstm: LSTM | None = None

    def __init__(self, actor: Actor, config: LevelConfig) -> None:
        self.actor, self.config = actor, config
        self.generator = torch.Generator(next(actor.parameters()).device)
        self.updates = 0

    @classmethod
    def variant(cls, config: Any, discrete: bool, central: bool) -> "type[BaseLearner]":
        """The algorithm's learner for `discrete` actions or not, and `central` critics or not."""
        return cls

    def optimiser(
        self, named: Iterable[tuple[str, Tensor]], learning_rate: float
    ) -> BaseOptimiser | None:
        """Adam, or the user's optimiser, on the trainable parameters. None if there are none."""
        if not (parameters := {name: value for name, value in named if value.requires_grad}):
            return None
        factory = self.config.network_spec.factories.optimiser_factory
        if factory:
            return OwnOptimiser(factory, parameters, learning_rate)
        return Adam(parameters, learning_rate, self.adam_epsilon)

    def initialise(self, seed: int) -> None:
        """Seed the learner's generator, and draw the initial weights."""
        self.generator.manual_seed(seed)
        self.actor.initialise(self.generator)

    def due_in(self, update: int) -> tuple[bool, bool]:
        """Whether the actor and the target networks are due in that update, counting from 1."""
        return True, True

    def count_update(self) -> None:
        """Add 1 to `updates`, also each time that a kernel trace repeats this call."""
        defer(lambda: setattr(self, "updates", self.updates + 1))

    def update_targets(self, tau: float) -> None:  # noqa: B027
        """Update any target networks by Polyak averaging, with the coefficient `tau`."""

    def anneal(self, progress: float) -> None:
        """Decay the learning rates linearly over the run's second half. `progress` is in [0, 1]."""
        decay = min(max(2 * progress - 1, 0), 1)
        for optimiser in self.optimisers.values():
            optimiser.lr_scale = 1 - decay * (1 - self.config.final_lr_scale)

    @abstractmethod
    def parts(self) -> dict[str, Any]:
        """What a checkpoint holds beside the optimisers: objects with `state_dict`, by name."""

    @property
    def optimisers(self) -> dict[str, BaseOptimiser]:
        """Its optimisers, by their names in a checkpoint."""
        both = {"actor_optimiser": self.actor_optimiser, "critic_optimiser": self.critic_optimiser}
        return {name: optimiser for name, optimiser in both.items() if optimiser}

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors of all parts, as `<part>.<name>`. The controller saves the actor."""
        parts = (self.parts() | self.optimisers).items()
        return {f"{part}.{k}": v for part, owner in parts for k, v in owner.state_dict().items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        for part, owner in (self.parts() | self.optimisers).items():
            owner.load_state_dict(under(part, tensors))


def learner_class(
    algorithm: str, config: LevelConfig, discrete: bool = False, central: bool = False
) -> type[BaseLearner]:
    """The fitting variant of the `LEARNER` in the module that the algorithm's row names."""
    if getattr(config, "q_per_action", False) and not discrete:
        raise UserError(
            "q_per_action is for discrete actions; leave it out, or in a hierarchy give it to the "
            "worker alone"
        )
    row = ALGORITHMS[algorithm]
    module = import_module(f"hrl.{row.over or row.module}")
    return module.LEARNER.variant(config, discrete, central)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors that are named `<prefix>.<name>`, without that prefix."""
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in tensors.items() if k.startswith(start)}
