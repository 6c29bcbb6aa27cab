"""Gradient steps and target updates over a fixed list of parameters."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


class Optimiser:
    """Adam on its own parameters: a loss may pass through other networks without touching them."""

    def __init__(self, parameters: Iterable[Tensor], step_size: float) -> None:
        self._parameters = list(parameters)
        self._step_size = step_size
        self._adam = torch.optim.Adam(self._parameters, step_size, fused=True)

    def minimise(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        gradients = torch.autograd.grad(loss, self._parameters)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()  # the fused step reads raw memory
        self._adam.step()

    def scale_step_size(self, factor: float) -> None:
        """Use `factor` times the configured step size from now on."""
        self._adam.param_groups[0]["lr"] = factor * self._step_size

    def state_dict(self) -> dict[str, Tensor]:
        """Adam's moments and step counts, as `<parameter number>.<name>`."""
        state = self._adam.state_dict()["state"]
        return {f"{i}.{name}": value for i in state for name, value in state[i].items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore what `state_dict` gave. The step size stays as configured."""
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            number, name = key.split(".")
            state.setdefault(int(number), {})[name] = value.clone()
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state})


class Target(Generic[Network]):
    """A frozen copy of a network that trails it by Polyak averaging."""

    def __init__(self, online: Network) -> None:
        self.network = deepcopy(online).requires_grad_(False)
        self._pairs: tuple[list[Tensor], list[Tensor]] = (
            list(self.network.parameters()),
            [parameter.detach() for parameter in online.parameters()],
        )

    def follow(self, tau: float) -> None:
        """target <- (1 - tau) target + tau online."""
        torch._foreach_lerp_(*self._pairs, tau)
