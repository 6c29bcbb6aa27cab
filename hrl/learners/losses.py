"""The equations that several algorithms share, as pure functions.

B is a minibatch, K the critics, and N the steps of a rollout. Under a vector reward with k
components, off-policy rewards and values are [k, B], and on-policy ones are [N, k].
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.distributions import Distribution, kl_divergence
from torch.nn import functional as F

from hrl.config.on_policy import OnPolicyConfig
from hrl.networks.heads import MultiCategorical


def _plus(value: Tensor, bonus: Tensor | None) -> Tensor:
    return value if bonus is None else value + bonus


def split_bonus(bonus: Tensor, weights: Tensor) -> Tensor:
    """Split a [B] bonus into [k, B] components, whose sum under the [k] `weights` is the bonus."""
    shares = weights / (weights @ weights).clamp(min=torch.finfo(weights.dtype).tiny)
    return shares.unsqueeze(-1) * bonus


def td_target(reward: Tensor, discount: Tensor, next_q: Tensor, bonus: Tensor | None) -> Tensor:
    """The one-step TD target (TD3's Alg. 1; SAC's Eq. 3 and 5, in arXiv:1812.05905).

    Args:
        reward: [B].
        discount: [B] factor on the next value; 0 after a true termination.
        next_q: [B] the minimum of the target critics' Q-values for the next action.
        bonus: [B] SAC's -alpha * log pi of the next action; None for TD3.
    """
    return reward + discount * _plus(next_q, bonus)


def lambda_return(one_step: Tensor, discount: Tensor, next_q: Tensor, trace: Tensor) -> Tensor:
    """The lambda-return G_t = y_t + discount_t lambda (G_t+1 - next_q_t), from one-step targets y.

    Args:
        one_step, discount, next_q: [B] as for `td_target`: W windows of L steps, one after another.
        trace: [W, L - 1] lambda, or 0 where the next step is of another episode.
    """
    y, discount, next_q = (x.unflatten(-1, (len(trace), -1)) for x in (one_step, discount, next_q))
    factor, returns = discount[:, :-1] * trace, [y[..., -1]]
    for t in reversed(range(trace.shape[1])):
        returns.append(y[..., t] + factor[:, t] * (returns[-1] - next_q[..., t]))
    return torch.stack(returns[::-1], -1).flatten(-2)


def critic_loss(q: Tensor, target: Tensor, weight: Tensor | None, huber: bool) -> Tensor:
    """The weighted Bellman error, averaged over the minibatch and summed over the critics.

    Args:
        q: [K, B] each critic's value for the stored action.
        target: [B] treated as a constant.
        weight: [B] importance weights; None under uniform replay.
        huber: Huber's loss with threshold 1, in place of the squared error.
    """
    error, target = F.huber_loss if huber else F.mse_loss, target.detach().expand_as(q)
    if weight is None:
        return error(q, target, reduction="sum") / q[0].numel()
    return (weight * error(q, target, reduction="none")).sum() / q[0].numel()


def squared_errors(q: Tensor, target: Tensor) -> Tensor:
    """[B] squared Bellman errors, averaged over components and summed over critics."""
    return (q - target).square().sum(0).view(-1, q.shape[-1]).mean(0)


def actor_loss(value: Tensor, bonus: Tensor | None, weight: Tensor | None) -> Tensor:
    """Minus the weighted mean of the [B] Q-values and entropy bonuses of the actor's actions."""
    objective = _plus(value, bonus)
    return (objective if weight is None else weight * objective).sum() / -len(value)


def l2_penalty(parameters: Iterable[Tensor]) -> Tensor:
    """Half the sum of all squared parameters."""
    return torch.stack([parameter.square().sum() for parameter in parameters]).sum() / 2


def discounted_sums(terms: Tensor, factors: Tensor) -> Tensor:
    """S_t = x_t + c_t S_t+1, of [N, k] `terms` x and [N] `factors` c. The last factor is 0.

    Each round doubles the steps that a sum reaches, so there are log N rounds and not N.
    """
    sums, factors, reach = terms.clone(), factors.unsqueeze(-1).clone(), 1
    while reach < len(sums):
        sums[:-reach] += factors[:-reach] * sums[reach:]
        factors[:-reach] = factors[:-reach] * factors[reach:]
        reach *= 2
    return sums


def gae(
    reward: Tensor, discount: Tensor, continues: Tensor, value: Tensor, last: Tensor, lam: float
) -> Tensor:
    """[N, k] generalised advantage estimates (GAE; Schulman et al. 2016, Eq. 16).

    Args:
        discount: [N] gamma, or 0 after a true termination.
        continues: [N] whether the next row is the next step of the same episode.
        value, last: [N, k] the values of the states before and after each step.
    """
    following = torch.where(continues.unsqueeze(-1), value.roll(-1, 0), last)
    errors = reward + discount.unsqueeze(-1) * following - value
    return discounted_sums(errors, lam * discount * continues)


def normalised(advantage: Tensor, centre: bool, positive: bool) -> Tensor:
    """[N] advantages, standardised if `centre`, and shifted to a minimum of 0 if `positive`."""
    if centre:
        advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    return advantage - advantage.min() if positive else advantage


def entropy_bonus(policy: Distribution, config: OnPolicyConfig) -> Tensor:
    """[N] `ent_coef` times the policy's entropy, or times its softplus."""
    entropy = policy.entropy().detach() if config.stop_entropy_gradient else policy.entropy()
    return config.ent_coef * (F.softplus(entropy) if config.use_softplus_entropy else entropy)


def value_error(value: Tensor, old: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """[N, k] the squared error of a value function, with PPO's value clipping if `clip` is set."""
    error = (value - target).square()
    if clip is None:
        return error
    return torch.maximum(error, (old + (value - old).clamp(-clip, clip) - target).square())


def kl(old: Distribution, new: Distribution) -> Tensor:
    """[N] KL(old || new). Torch's categorical KL is infinite once a probability rounds to 0."""
    if isinstance(old, MultiCategorical) and isinstance(new, MultiCategorical):
        return (old.probs * (old.logits - new.logits)).sum(-1)
    return kl_divergence(old, new)


def policy_distance(old: Distribution, new: Distribution) -> Tensor:
    """[N] TRAC's squared distance: that of the log probabilities, or a Gaussian's symmetric KL."""
    if isinstance(old, MultiCategorical) and isinstance(new, MultiCategorical):
        return ((old.logits - new.logits) * (old.probs + new.probs > 0)).square().sum(-1)
    return kl(old, new) + kl(new, old)
