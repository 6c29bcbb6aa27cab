"""The equations of TD3 and SAC as pure functions. B is the batch, K the critics, A the action."""

import math
from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F


def _plus(value: Tensor, bonus: Tensor | None) -> Tensor:
    return value if bonus is None else value + bonus


def td_target(reward: Tensor, discount: Tensor, next_q: Tensor, bonus: Tensor | None) -> Tensor:
    """Clipped double Q target (Fujimoto et al. 2018, Alg. 1; Haarnoja et al. 2018, Eq. 3 and 5).

    Args:
        reward: [B].
        discount: [B] factor on the next value; 0 after a true termination.
        next_q: [K, B] each target critic's value for the next action.
        bonus: [B] SAC's -alpha * log pi of the next action; None for TD3.
    """
    return reward + discount * _plus(reduce(torch.minimum, next_q.unbind()), bonus)


def critic_loss(q: Tensor, target: Tensor, weight: Tensor | None, huber: bool) -> Tensor:
    """Weighted Bellman error, averaged over the batch and summed over critics.

    Args:
        q: [K, B] each critic's value for the stored action.
        target: [B] treated as a constant.
        weight: [B] importance weights; None under uniform replay.
        huber: Huber's loss with threshold 1, in place of the squared error.
    """
    error, target = F.huber_loss if huber else F.mse_loss, target.detach().expand_as(q)
    if weight is None:
        return error(q, target, reduction="sum") / q.shape[-1]
    return (weight * error(q, target, reduction="none")).mean(-1).sum()


def actor_loss(value: Tensor, bonus: Tensor | None, weight: Tensor | None) -> Tensor:
    """Minus the weighted mean of the [B] values and entropy bonuses of fresh actions."""
    objective = _plus(value, bonus)
    return (objective if weight is None else weight * objective).sum() / -len(value)


def temperature_loss(
    log_temperature: Tensor, log_prob: Tensor, target_entropy: Tensor | float
) -> Tensor:
    """Raises the temperature while the entropy, -mean of the [B] `log_prob`, is below target."""
    return -log_temperature * (log_prob.detach().mean() + target_entropy)


def l2_penalty(parameters: Iterable[Tensor]) -> Tensor:
    """Half the sum of all squared parameters."""
    return torch.stack([parameter.square().sum() for parameter in parameters]).sum() / 2


def clipped_noise(noise: Tensor, std: float, clip: float) -> Tensor:
    """TD3's smoothing noise, from standard normal `noise`."""
    return (std * noise).clamp(-clip, clip)


def smoothed_action(action: Tensor, noise: Tensor, std: float, clip: float) -> Tensor:
    """TD3's target policy smoothing of a [B, A] action, given standard normal `noise`."""
    return (action + clipped_noise(noise, std, clip)).clamp(-1, 1)


def squashed_log_prob(unsquashed: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """[B] log density of tanh(u), where u = mean + std * noise (Haarnoja et al. 2018, App. C).

    log(1 - tanh(u)^2) is written as 2 (log 2 - u - softplus(-2u)), which is exact at any u.
    """
    constant = unsquashed.shape[-1] * (0.5 * math.log(2 * math.pi) + 2 * math.log(2))
    squashing = 2 * (unsquashed + F.softplus(-2 * unsquashed))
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


def expected_minimum(q: Tensor, probability: Tensor) -> Tensor:
    """[B] the least of [K, B, A] values, averaged over actions of [B, A] `probability`."""
    return (probability * q.amin(0)).sum(-1)


def choice_entropy_target(allowed: Tensor) -> Tensor:
    """Entropy of keeping to one of N `allowed` actions 9 times in 10; 0 if N is 1."""
    target = 0.1 * (10 * (allowed - 1).clamp(min=1)).log() - 0.9 * math.log(0.9)
    return target * (allowed > 1)
