"""What on-policy learners share: advantage estimates, a value function, and minibatch epochs."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from hrl.config.on_policy import OnPolicyConfig
from hrl.errors import UserError
from hrl.learners import losses
from hrl.learners.base import BaseLearner, Metrics
from hrl.learners.baselines import LinearBaseline, NeuralBaseline
from hrl.learners.rollouts import AdvantageBatch, Sequences, Steps, unrolled
from hrl.networks.actors import Actor, DistributionActor, distribution_actor
from hrl.networks.critics import value_network
from hrl.networks.optim import BaseOptimiser, flat, set_flat
from hrl.runtime.kernel_traces import Traced

Baseline = LinearBaseline | NeuralBaseline
Objective = Callable[[Tensor, AdvantageBatch], Tensor]

GradientStep = Callable[[AdvantageBatch], Metrics]
MAX_SHRINKINGS, SHRINK_FACTOR = 100, 0.9


class PolicyGradient(BaseLearner):
    """Learns from each rollout once. A subclass gives `objective`, and perhaps `update_policy`."""

    actor_class: ClassVar[Callable[..., Actor]] = staticmethod(distribution_actor)
    adam_epsilon = 1e-5
    has_actor_optimiser: ClassVar[bool] = True
    actor: DistributionActor
    config: OnPolicyConfig

    def __init__(
        self, actor: DistributionActor, critic_input_size: int, config: OnPolicyConfig
    ) -> None:
        super().__init__(actor, config)
        device = self.generator.device
        self._weights = torch.tensor(config.network_spec.reward_weights or (1.0,), device=device)
        self._critic_input_size = critic_input_size
        self.baseline = self.new_baseline().to(device)
        if isinstance(self.baseline, NeuralBaseline):
            self.critic_lstm = self.baseline.network.lstm
        if self.has_actor_optimiser:
            named = (each.named_parameters(name) for name, each in self._trained_modules().items())
            self.actor_optimiser = self.optimiser(chain(*named), config.learning_rate)
        if not config.learns_values_jointly:
            self.critic_optimiser = self.baseline_optimiser(self.baseline)
        self._policy_step = self._traced(
            self._adam_step, config.n_opt_epochs * config.n_minibatches
        )
        fit = partial(value_step, self.baseline, self.critic_optimiser)
        self._value_step = self._traced(fit, config.vf_iters)

    def objective(self, log_prob: Tensor, batch: AdvantageBatch) -> Tensor:
        """[N] what the policy maximises, given its log probabilities of the batch's actions."""
        raise NotImplementedError

    def new_baseline(self) -> Baseline:
        """An untrained value function."""
        size, outputs = self._critic_input_size, len(self._weights)
        if self.config.baseline == "linear":
            return LinearBaseline(size, outputs)
        return NeuralBaseline(value_network(size, outputs, self.config), outputs, self.config)

    def baseline_optimiser(self, baseline: Baseline) -> BaseOptimiser | None:
        """The optimiser for a value network that is trained apart from the policy."""
        return self.optimiser(baseline.named_parameters(), self.config.vf_stepsize)

    def _trained_modules(self) -> dict[str, nn.Module]:
        """The modules that the policy's optimiser trains."""
        jointly = self.config.learns_values_jointly
        return {"actor": self.actor} | ({"baseline": self.baseline} if jointly else {})

    def _traced(self, step: GradientStep, calls: int) -> GradientStep:
        is_dynamic = any(self.config.network_spec.factories) or self.generator.device.type != "cpu"
        return step if is_dynamic else Traced(step, calls)

    def initialise(self, seed: int) -> None:
        super().initialise(seed)
        if isinstance(self.baseline, NeuralBaseline):
            self.baseline.initialise(self.generator)

    def parts(self) -> dict[str, Any]:
        return {"baseline": self.baseline}

    @property
    def parameters(self) -> dict[str, Tensor]:
        """The actor's trainable parameters, by name."""
        return {name: p for name, p in self.actor.named_parameters() if p.requires_grad}

    def policy(self, batch: AdvantageBatch) -> Distribution:
        """The present policy at the batch's states."""
        inputs = unrolled(self.actor.network.lstm, batch.actor_input, self.config.window)
        return self.actor.policy(inputs)

    def values(self, steps: Steps, baseline: Baseline) -> tuple[Tensor, Tensor]:
        """The [N, k] values of the states before and after the steps."""
        before, after = steps.critic_input, steps.next_critic_input
        return baseline(before, steps.time), baseline(after, steps.time + 1)

    @torch.no_grad()
    def estimate_advantages(
        self, steps: Steps, baseline: Baseline, policy: Distribution, lam: float | None = None
    ) -> AdvantageBatch:
        """Compute the advantages and the returns of steps that `policy` took."""
        config, reward, (value, last) = self.config, steps.reward, self.values(steps, baseline)
        if config.entropy_method == "max":
            bonus = losses.entropy_bonus(policy, config)
            reward = reward + losses.split_bonus(bonus, self._weights).mT
        estimate = partial(losses.gae, reward, steps.discount, steps.continues, value, last)
        advantage = estimate(config.lam if lam is None else lam)
        weighted = advantage @ self._weights.to(advantage)
        return AdvantageBatch(
            actor_input=steps.actor_input,
            critic_input=steps.critic_input,
            action=steps.action,
            time=steps.time,
            log_prob=policy.log_prob(steps.action),
            value=value,
            returns=value + (estimate(1.0) if config.baseline == "linear" else advantage),
            advantage=losses.normalised(weighted, config.center_adv, config.positive_adv),
            rows=torch.arange(len(reward), device=reward.device),
            weight=torch.ones_like(weighted),
        )

    def update(self, steps: Steps) -> Metrics:
        """Estimate a rollout's advantages, fit the value function, and update the policy."""
        with torch.no_grad():
            old = self.actor.policy(steps.actor_input)
        batch = self.estimate_advantages(steps, self.baseline, old)
        sequences = Sequences(batch, steps.continues, self.config.window)
        metrics = self.fit_baseline(self.baseline, sequences, self._value_step, self.generator)
        metrics |= self.update_policy(sequences)
        self.updates += 1
        errors, returns = batch.returns - batch.value, batch.returns
        unexplained = errors.var(correction=0) / (returns.var(correction=0) + 1e-8)
        return metrics | {
            "entropy": old.entropy().mean(),
            "value": batch.value.mean(),
            "reward": steps.reward.mean(),
            "explained_variance": (1 - unexplained).clamp(min=-1),  # returns may hardly vary
        }

    def fit_baseline(
        self,
        baseline: Baseline,
        sequences: Sequences,
        step: GradientStep,
        generator: torch.Generator,
    ) -> Metrics:
        """Fit the value function, unless it is trained jointly with the policy."""
        batch = sequences.batch
        if isinstance(baseline, LinearBaseline):
            baseline.fit(batch.critic_input, batch.time, batch.returns)
            return {}
        baseline.update_statistics(batch.returns)
        count = max(len(batch.rows) // self.config.vf_batch_size, 1)
        return means(list(map(step, sequences.shuffled(self.config.vf_iters, count, generator))))

    def policy_loss(
        self, policy: Distribution, batch: AdvantageBatch, objective: Objective | None = None
    ) -> Tensor:
        """Minus the mean objective and entropy bonus. The objective defaults to the learner's."""
        gain = (objective or self.objective)(policy.log_prob(batch.action), batch)
        return -batch.mean(gain) - self.regulariser(policy, batch)

    def regulariser(self, policy: Distribution, batch: AdvantageBatch) -> Tensor | float:
        """The mean entropy bonus, if it belongs in the objective and not in the rewards."""
        if not self.config.ent_coef or self.config.entropy_method == "max":
            return 0.0
        return batch.mean(losses.entropy_bonus(policy, self.config))

    def minibatch_losses(self, batch: AdvantageBatch) -> Metrics:
        """The losses, by name, whose weighted sum the policy's optimiser minimises."""
        actor_loss = self.policy_loss(self.policy(batch), batch)
        return {"actor_loss": actor_loss} | self._joint_value_loss(batch)

    def _joint_value_loss(self, batch: AdvantageBatch, inputs: Tensor | None = None) -> Metrics:
        if isinstance(self.baseline, NeuralBaseline) and self.config.learns_values_jointly:
            return {"critic_loss": self.baseline.loss(batch, inputs)}
        return {}

    def _adam_step(self, batch: AdvantageBatch) -> Metrics:
        terms, weights = self.minibatch_losses(batch), {"critic_loss": self.config.vf_coef}
        total = torch.stack([weights.get(name, 1) * loss for name, loss in terms.items()]).sum()
        assert self.actor_optimiser
        self.actor_optimiser.minimise(total, self.config.max_grad_norm)
        return {name: loss.detach() for name, loss in terms.items()}

    def update_policy(self, sequences: Sequences) -> Metrics:
        """The step rule: epochs of minibatch steps, and then TRAC's bound under `max_shift`."""
        config, batch = self.config, sequences.whole()
        parameters = list(self.parameters.values())
        with torch.no_grad():
            old, before = self.policy(batch), flat(parameters)

        def distance() -> Tensor:
            return batch.mean(losses.policy_distance(old, self.policy(batch))).sqrt()

        minibatches = sequences.shuffled(config.n_opt_epochs, config.n_minibatches, self.generator)
        metrics = means(list(map(self._policy_step, minibatches)))
        if config.max_shift:
            limit = (config.max_shift * self.actor.action_size) ** 0.5
            metrics |= shrink_back(parameters, before, distance, limit)
        with torch.no_grad():
            return metrics | {"kl": batch.mean(losses.kl(old, self.policy(batch)))}


@torch.no_grad()
def shrink_back(
    parameters: Sequence[Tensor], old: Tensor, distance: Callable[[], Tensor], limit: float
) -> Metrics:
    """TRAC's step rule: move the parameters back towards `old` until `distance` <= `limit`."""
    first = now = distance()
    for rounds in range(MAX_SHRINKINGS):
        if not now > limit:  # a NaN is for the run's own check to report
            return {"first_shift": first, "shift": now, "shrinkings": now.new_tensor(rounds)}
        set_flat(parameters, old.lerp(flat(parameters), SHRINK_FACTOR * limit / now))
        now = distance()
    raise UserError(
        f"an update was still too large after {MAX_SHRINKINGS} shrinkings; use networks that give "
        "the same outputs each time, or a larger max_shift"
    )


def value_step(
    baseline: Baseline, optimiser: BaseOptimiser | None, batch: AdvantageBatch
) -> Metrics:
    """One gradient step on a value network that is trained apart from the policy."""
    assert isinstance(baseline, NeuralBaseline)
    assert optimiser
    optimiser.minimise(loss := baseline.loss(batch))
    return {"critic_loss": loss.detach()}


def means(rows: list[Metrics]) -> Metrics:
    """The mean of each metric over `rows`."""
    return {name: torch.stack([row[name] for row in rows]).mean() for name in (rows or [{}])[0]}
