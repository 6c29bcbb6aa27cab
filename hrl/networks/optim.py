"""Optimisers and target networks, over a fixed list of parameters."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from hrl.errors import UserError
from hrl.networks.custom import CPU, OWN_STATE, OwnModule, as_tensor, from_tensor, track, untrained
from hrl.networks.draws import all_globals_seeded
from hrl.networks.python_state import PythonState, Values

Network = TypeVar("Network", bound=nn.Module)
Tensors = tuple[Tensor, ...] | list[Tensor]
Moments = tuple[Tensors, Tensors, Tensors, Tensors]  # parameters, gradients, and their two moments

BETA_1, BETA_2 = 0.9, 0.999


def flat(tensors: Sequence[Tensor]) -> Tensor:
    """All entries of the tensors, as one new vector."""
    return torch.cat([tensor.flatten() for tensor in tensors])


@torch.no_grad()
def set_flat(parameters: Sequence[Tensor], vector: Tensor) -> None:
    """Copy a `flat` vector into the parameters."""
    parts = vector.split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.copy_(part.view_as(parameter))


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The gradient with its parameter's strides, since Adam's kernel reads raw memory."""
    if parameter.is_contiguous():
        return gradient.contiguous()
    return torch.empty_like(parameter).copy_(gradient)


class BaseOptimiser(ABC):
    """Updates only its own parameters, even if a loss passes through other networks."""

    def __init__(self, parameters: Mapping[str, Tensor], learning_rate: float) -> None:
        self._names, self._parameters = list(parameters), list(parameters.values())
        self._learning_rate = learning_rate
        self.lr_scale = 1.0

    def minimise(self, loss: Tensor, max_norm: float | None = None) -> None:
        """Take one gradient step on `loss`, with the gradient's norm clipped to `max_norm`."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        if max_norm is not None:
            norm = flat(gradients).norm()
            scale = (max_norm / (norm + 1e-6)).clamp(max=1)
            gradients = tuple(scale * g for g in gradients)
        self.step(*map(_laid_out_like, self._parameters, gradients))

    @abstractmethod
    def step(self, *gradients: Tensor) -> None:
        """Take one step, given each parameter's gradient."""

    @abstractmethod
    def state_dict(self) -> dict[str, Tensor]:
        """The optimiser's state, such as its moment estimates."""

    @abstractmethod
    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore what `state_dict` gave. The learning rate stays as configured."""

    def snapshot(self) -> dict[str, Any]:
        """State that a resumed run needs and a warm start must not get, such as a schedule's."""
        return {}

    def resume(self, snapshot: dict[str, Any]) -> None:  # noqa: B027
        """Restore a `snapshot`."""


def _fused_adam(tensors: Moments, step: Tensor, rate: Tensor, epsilon: float) -> None:
    torch._fused_adam_(
        *tensors,
        [],
        [step] * len(tensors[0]),
        lr=rate,
        beta1=BETA_1,
        beta2=BETA_2,
        weight_decay=0.0,
        eps=epsilon,
        amsgrad=False,
        maximize=False,
    )


def _plain_adam(tensors: Moments, step: Tensor, rate: Tensor, epsilon: float) -> None:
    """Kingma and Ba 2015, Algorithm 1."""
    first, second = (-(step * math.log(beta)).expm1() for beta in (BETA_1, BETA_2))
    for value, gradient, mean, square in zip(*tensors, strict=True):
        mean.lerp_(gradient, 1 - BETA_1)
        square.lerp_(gradient.square(), 1 - BETA_2)
        value.sub_(rate / first * mean / ((square / second).sqrt() + epsilon))


@cache
def _has_fused_adam() -> bool:
    """Whether the fused kernel works. It is private to torch, and so may change."""
    value, gradient, mean, square = torch.tensor([[1.0], [3.0], [0.0], [0.0]])
    with suppress(AttributeError, TypeError, RuntimeError):
        _fused_adam(([value], [gradient], [mean], [square]), torch.ones(()), torch.tensor(0.5), 0.0)
    return abs(value.item() - 0.5) < 1e-3  # Adam's first step is as long as its learning rate


class Adam(BaseOptimiser):
    """Calls torch's fused kernel directly, since `torch.optim.Adam` spends longer around it."""

    def __init__(
        self, parameters: Mapping[str, Tensor], learning_rate: float, epsilon: float = 1e-8
    ) -> None:
        # A tensor, so that a kernel trace follows its changes.
        self._rate, self._scale = next(iter(parameters.values())).new_zeros(()), math.nan
        super().__init__(parameters, learning_rate)
        self._epsilon, self._adam = epsilon, _fused_adam if _has_fused_adam() else _plain_adam
        self._values = [parameter.detach() for parameter in self._parameters]
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._steps, self._one = self._means[0].new_zeros(()), self._means[0].new_ones(())

    @property
    def lr_scale(self) -> float:
        return self._scale

    @lr_scale.setter
    def lr_scale(self, scale: float) -> None:
        if scale != self._scale:
            self._scale = scale
            self._rate.fill_(scale * self._learning_rate)

    def step(self, *gradients: Tensor) -> None:
        tensors = self._values, gradients, self._means, self._squares
        self._adam(tensors, self._steps.add_(self._one), self._rate, self._epsilon)

    def state_dict(self) -> dict[str, Tensor]:
        """The step count, and the two moments of each parameter."""
        state = {"steps": self._steps}
        for name, mean, square in zip(self._names, self._means, self._squares, strict=True):
            state |= {f"{name}.mean": mean, f"{name}.square": square}
        return state

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        for name, own in self.state_dict().items():
            own.copy_(tensors[name])


class OwnOptimiser(BaseOptimiser):
    """The user's optimiser, `factory(parameters, lr=...)`, with any schedule that it steps."""

    def __init__(
        self, factory: Callable[..., Any], parameters: Mapping[str, Tensor], learning_rate: float
    ) -> None:
        super().__init__(parameters, learning_rate)
        self._device = self._parameters[0].device
        with all_globals_seeded(0, self._device):
            self._optimiser = made = factory(list(self._parameters), lr=learning_rate)
        if not isinstance(made, torch.optim.Optimizer):
            raise UserError(
                f"optimiser_factory gave a {type(made).__name__}; return a torch.optim.Optimizer, "
                "and step any scheduler in its register_step_post_hook"
            )
        try:
            inspect.signature(type(made).step).bind(made)
        except TypeError:
            raise UserError(
                f"{type(made).__name__}.step needs a closure, which an update does not have; "
                "use an optimiser that takes one gradient for each step"
            ) from None
        self._python = PythonState(made, type(made).__name__, self._parameters, ["state"])
        hooked = any(hooks for name, hooks in vars(made).items() if name.endswith("_hooks"))
        of_torch = type(made).__module__.startswith("torch.optim.") and "step" not in vars(made)
        self._may_schedule = hooked or not of_torch

    def step(self, *gradients: Tensor) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        if self.lr_scale == 1:
            self._optimiser.step()
        elif self._may_schedule:
            self._scaled_step()
        else:
            self._step_at_scaled_rates()

    def _scaled_step(self) -> None:
        """A schedule reads and writes the learning rate, so this scales the step instead."""
        before = [parameter.detach().clone() for parameter in self._parameters]
        self._optimiser.step()
        for parameter, old in zip(self._parameters, before, strict=True):
            parameter.detach().lerp_(old, 1 - self.lr_scale)

    def _step_at_scaled_rates(self) -> None:
        rates = [(group, group["lr"]) for group in self._optimiser.param_groups]
        for group, rate in rates:
            group["lr"] = self.lr_scale * rate
        self._optimiser.step()
        for group, rate in rates:
            group["lr"] = rate

    def _numbered(self) -> list[tuple[Tensor, dict[str, Any]]]:
        """Each parameter with its group, in the order of torch's own `state_dict`."""
        return [(p, group) for group in self._optimiser.param_groups for p in group["params"]]

    def state_dict(self) -> dict[str, Tensor]:
        """The state as `own_state.<parameter's number>.<tensor, number or python>.<name>`."""
        tensors = {}
        for number, (parameter, _) in enumerate(self._numbered()):
            for name, value in self._optimiser.state.get(parameter, {}).items():
                if isinstance(value, Tensor):
                    kind, stored = "tensor", value
                elif type(value) in (int, float) and abs(value) < 2**63:
                    exact = torch.float64 if isinstance(value, float) else None
                    kind, stored = "number", torch.tensor(value, dtype=exact)
                else:
                    kind, stored = "python", as_tensor(self._python.encode(value))
                tensors[f"{OWN_STATE}.{number}.{kind}.{name}"] = stored
        return tensors

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """This avoids torch's own method, which would round every tensor to float32."""
        numbered, state = self._numbered(), self._optimiser.state
        if tensors:  # else it may keep what it made before its first step
            state.clear()
        for key, stored in tensors.items():
            _, number, kind, name = key.split(".", 3)
            parameter, group = numbered[int(number)]
            if kind == "tensor":  # torch counts steps on the CPU, unless its kernel does
                stays = name == "step" and not (group.get("fused") or group.get("capturable"))
                value: Any = stored.to(CPU if stays else self._device, copy=True)
            elif kind == "number":
                value = stored.item()
            else:
                value = self._python.decode(from_tensor(stored), self._device)
            state.setdefault(parameter, {})[name] = value

    def snapshot(self) -> Values:
        return self._python.changes()

    def resume(self, snapshot: Values) -> None:
        self._python.restore(snapshot, self._device)


class TargetNetwork(Generic[Network]):
    """A frozen copy of a network that trails it by Polyak averaging."""

    def __init__(self, online: Network) -> None:
        with torch.no_grad():  # or the copy of a scripted module would depend on the original
            self.network = deepcopy(online)
        self.follow(online)

    def follow(self, online: Network) -> None:
        """Find both networks' tensors. Call it again once they have moved to another device."""
        pairs = zip(self.network.modules(), online.modules(), strict=True)
        self._custom = [(copy, original) for copy, original in pairs if isinstance(copy, OwnModule)]
        for copy, _ in self._custom:
            track(copy, "a target network")
        apart = {id(tensor) for _, original in self._custom for _, tensor in untrained(original)}
        self._frozen = [
            (copy.get_parameter(name), parameter)
            for copy, original in self._custom
            for name, parameter in original.named_parameters()
            if id(parameter) in apart
        ]
        own, theirs = (each.state_dict(keep_vars=True) for each in (self.network, online))
        names = {id(tensor): name for name, tensor in theirs.items() if id(tensor) not in apart}
        self._own = [own[name].detach() for name in names.values()]  # a tied weight only once
        self._online = [theirs[name].detach() for name in names.values()]
        self.network.requires_grad_(False)

    def update(self, tau: float) -> None:
        """Polyak averaging: target <- (1 - tau) target + tau online."""
        if hasattr(torch, "_foreach_lerp_"):
            torch._foreach_lerp_(self._own, self._online, tau)
        else:
            for own, online in zip(self._own, self._online, strict=True):
                own.lerp_(online, tau)
        for own, frozen in self._frozen:
            own.copy_(_blend(own, frozen, tau))
        for copy, original in self._custom:
            if tau == 1:  # a full copy takes the plain attributes too
                copy.load_state_dict(original.state_dict())
            for name, online in original.named_buffers():  # the user's code may replace these
                path, _, key = name.rpartition(".")
                buffers = copy.get_submodule(path)._buffers
                earlier = buffers[key] if key in buffers else None  # noqa: SIM401 (if scripted)
                buffers[key] = _blend(earlier, online.detach(), tau)


def _blend(own: Tensor | None, online: Tensor, tau: float) -> Tensor:
    """Polyak averaging that copies what has no average: an index, -inf, or a resized buffer."""
    if own is None or own.shape != online.shape or not online.is_floating_point():
        return online.clone()
    blended = own.lerp(online, tau)
    return blended.where(blended.isfinite(), online)
