"""The equations of policy gradients, as pure functions. N is the steps, k the reward's entries."""

import torch
from torch import Tensor
from torch.distributions import Distribution, OneHotCategorical, kl_divergence
from torch.nn import functional as F

from hrl.config.on_policy import OnPolicyConfig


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


def advantages(
    reward: Tensor, discount: Tensor, goes_on: Tensor, value: Tensor, last: Tensor, lam: float
) -> Tensor:
    """[N, k] generalised advantage estimates (Schulman et al. 2016, Eq. 16).

    Args:
        discount: [N] gamma, or 0 after a true termination.
        goes_on: [N] the next step of the batch is this one's successor.
        value, last: [N, k] of each step's state, and of the next where that is not in the batch.
    """
    following = torch.where(goes_on.unsqueeze(-1), value.roll(-1, 0), last)
    errors = reward + discount.unsqueeze(-1) * following - value
    return discounted_sums(errors, lam * discount * goes_on)


def shaped(advantage: Tensor, centre: bool, positive: bool) -> Tensor:
    """[N] advantages, standardised and then lifted to 0 or more, as asked."""
    if centre:
        advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    return advantage - advantage.min() if positive else advantage


def surrogate(
    objective: str, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, clip: float
) -> Tensor:
    """[N] what is maximised: `log_probability`, `ratio` or `clipped` (Schulman et al. 2017)."""
    if objective == "log_probability":
        return log_prob * advantage
    ratio = (log_prob - old_log_prob).exp()
    if objective == "ratio":
        return ratio * advantage
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def entropy_bonus(policy: Distribution, config: OnPolicyConfig) -> Tensor:
    """[N] beta H."""
    entropy = policy.entropy().detach() if config.stop_entropy_gradient else policy.entropy()
    return config.ent_coef * (F.softplus(entropy) if config.use_softplus_entropy else entropy)


def squared_error(value: Tensor, old: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """[N, k] a value's error. With `clip` it gains nothing by leaving the `old` one further."""
    error = (value - target).square()
    if clip is None:
        return error
    return torch.maximum(error, (old + (value - old).clamp(-clip, clip) - target).square())


def divergence(old: Distribution, new: Distribution) -> Tensor:
    """[N] KL(old || new). Torch's is infinite once a probability rounds to 0."""
    if isinstance(old, OneHotCategorical) and isinstance(new, OneHotCategorical):
        return (old.probs * (old.logits - new.logits)).sum(-1)
    return kl_divergence(old, new)


def policy_distance(old: Distribution, new: Distribution) -> Tensor:
    """[N] TRAC's squared distance."""
    if isinstance(old, OneHotCategorical) and isinstance(new, OneHotCategorical):
        return ((old.logits - new.logits) * (old.probs + new.probs > 0)).square().sum(-1)
    return divergence(old, new) + divergence(new, old)


def latent_divergence(shift: Tensor, log_ratio: Tensor, prior_log_variance: Tensor) -> Tensor:
    """[N] KL(posterior || prior), from their differences in mean and in log variance."""
    terms = shift.square() / prior_log_variance.exp() + log_ratio.exp() - log_ratio - 1
    return terms.sum(-1) / 2
