"""The learners' equations as pure functions. B is the batch, K the critics, A the action.

Under a vector reward, rewards and values have an axis of its components before B.
"""

import math
from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F


def _plus(value: Tensor, bonus: Tensor | None) -> Tensor:
    return value if bonus is None else value + bonus


def _along_components(weights: Tensor, values: Tensor) -> Tensor:
    return weights.view(-1, *[1] * (values.ndim - 1))


def pessimistic(q: Tensor, weights: Tensor | None) -> Tensor:
    """The least of the [K, ...] critics' values; of a component of negative weight, the largest."""
    if weights is not None:
        signs = _along_components(1 - 2 * (weights < 0), q[0])
        return signs * pessimistic(signs * q, None)
    return q.amin(0) if q.requires_grad else reduce(torch.minimum, q.unbind())  # each is quicker


def weighted_sum(values: Tensor, weights: Tensor | None) -> Tensor:
    """Over the components of a vector reward, which lead `values`."""
    return values if weights is None else (_along_components(weights, values) * values).sum(0)


def td_target(reward: Tensor, discount: Tensor, next_q: Tensor, bonus: Tensor | None) -> Tensor:
    """One-step target (Fujimoto et al. 2018, Alg. 1; Haarnoja et al. 2018, Eq. 3 and 5).

    Args:
        reward: [B].
        discount: [B] factor on the next value; 0 after a true termination.
        next_q: [B] the target critics' pessimistic value for the next action.
        bonus: [B] SAC's -alpha * log pi of the next action; None for TD3.
    """
    return reward + discount * _plus(next_q, bonus)


def lambda_return(one_step: Tensor, discount: Tensor, next_q: Tensor, trace: Tensor) -> Tensor:
    """G_t = y_t + discount_t lambda (G_t+1 - next_q_t), from the one-step targets y.

    Args:
        one_step, discount, next_q: [B] as for `td_target`: W windows of L steps, one after another.
        trace: [W, L - 1] lambda, or 0 where the next step does not carry on from this one.
    """
    y, discount, next_q = (x.unflatten(-1, (len(trace), -1)) for x in (one_step, discount, next_q))
    factor, returns = discount[:, :-1] * trace, [y[..., -1]]
    for t in reversed(range(trace.shape[1])):
        returns.append(y[..., t] + factor[:, t] * (returns[-1] - next_q[..., t]))
    return torch.stack(returns[::-1], -1).flatten(-2)


def critic_loss(q: Tensor, target: Tensor, weight: Tensor | None, huber: bool) -> Tensor:
    """Weighted Bellman error, averaged over batch and components, and summed over critics.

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
    """Minus the weighted mean of the [B] values and entropy bonuses of fresh actions."""
    objective = _plus(value, bonus)
    return (objective if weight is None else weight * objective).sum() / -len(value)


def temperature_loss(
    log_temperature: Tensor,
    log_prob: Tensor,
    target_entropy: Tensor | float,
    weight: Tensor | None = None,
) -> Tensor:
    """Raises the temperature, one or [B], while the entropy -`log_prob` [B] is below its target."""
    if weight is None and not log_temperature.ndim:  # the same, in fewer kernels
        return -log_temperature * (log_prob.detach().mean() + target_entropy)
    return actor_loss(log_temperature * (log_prob.detach() + target_entropy), None, weight)


def l2_penalty(parameters: Iterable[Tensor]) -> Tensor:
    """Half the sum of all squared parameters."""
    return torch.stack([parameter.square().sum() for parameter in parameters]).sum() / 2


def clipped_noise(noise: Tensor, std: float, clip: float) -> Tensor:
    """TD3's smoothing noise, from standard normal `noise`."""
    return (std * noise).clamp(-clip, clip)


def smoothed_action(action: Tensor, noise: Tensor, std: float, clip: float) -> Tensor:
    """TD3's target policy smoothing of a [B, A] action, given standard normal `noise`."""
    return (action + clipped_noise(noise, std, clip)).clamp(-1, 1)


def ornstein_uhlenbeck(drift: Tensor, noise: Tensor, damping: float, std: float) -> Tensor:
    """x <- (1 - kappa) x + sigma e, given standard normal `noise` e."""
    return (1 - damping) * drift + std * noise


def squashed_log_prob(
    unsquashed: Tensor, noise: Tensor, log_std: Tensor, squash: str = "tanh"
) -> Tensor:
    """[B] log density of squash(u), where u = mean + std * noise (Haarnoja et al. 2018, App. C).

    log(1 - tanh(u)^2) is written as 2 (log 2 - u - softplus(-2u)), which is exact at any u. The
    slope of softsign is (1 + |u|)^-2.
    """
    if squash == "tanh":
        squashing, offset = 2 * (unsquashed + F.softplus(-2 * unsquashed)), 2 * math.log(2)
    else:
        squashing, offset = 2 * unsquashed.abs().log1p(), 0
    constant = unsquashed.shape[-1] * (0.5 * math.log(2 * math.pi) + offset)
    return (squashing - 0.5 * noise.square() - log_std).sum(-1) - constant


def one_hot_argmax(logits: Tensor) -> Tensor:
    """[B, A] 1 at the largest of each row's logits."""
    return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1)


def straight_through(noisy_logits: Tensor) -> Tensor:
    """The one-hot argmax, with the gradient of the softmax (Jang et al. 2017, section 2.2)."""
    soft = noisy_logits.softmax(-1)
    return one_hot_argmax(noisy_logits) + (soft - soft.detach())


def entropy(logits: Tensor) -> Tensor:
    """[B] entropy of the softmax of [B, A] logits."""
    log_prob = logits.log_softmax(-1)
    return -(log_prob.exp() * log_prob).sum(-1)


def choice_entropy_target(allowed: Tensor) -> Tensor:
    """Entropy of keeping to one of N `allowed` actions 9 times in 10; 0 if N is 1."""
    target = 0.1 * (10 * (allowed - 1).clamp(min=1)).log() - 0.9 * math.log(0.9)
    return target * (allowed > 1)
