"""Torch's elementwise kernels. A formula's parameters are named as in the kernel's schema."""

from collections.abc import Callable
from typing import Any

from hrl.runtime.executor.vectors import (
    Value,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    tanh,
    where,
)


def _clamp(self: Value, min: Value | None, max: Value | None) -> Value:
    above = self if min is None else maximum(self, min)
    return above if max is None else minimum(above, max)


def _remainder(self: Value, other: Value) -> Value:
    rest = self % other
    return where((rest != 0) & ((rest < 0) != (other < 0)), rest + other, rest)


def _lerp(self: Value, end: Value, weight: Value) -> Value:
    """It is exact at both ends."""
    return where(weight < 0.5, self + weight * (end - self), end - (end - self) * (1 - weight))


def _softplus_backward(grad_output: Value, self: Value, beta: Value, threshold: Value) -> Value:
    z = exp(self * beta)
    return where(self * beta > threshold, grad_output, grad_output * z / (z + 1))


def _huber(self: Value, target: Value, delta: Value) -> Value:
    error = abs(self - target)
    return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta))


def _adam(
    value: Value, gradient: Value, mean: Value, square: Value, *rest: Value
) -> tuple[Value, ...]:
    """Kingma and Ba 2015, Algorithm 1. `rest` ends with what `_adam_scales` gave."""
    rate_1, beta_2, rate_2, epsilon, step_size, correction = rest
    mean = mean + rate_1 * (gradient - mean)
    square = beta_2 * square + rate_2 * gradient * gradient
    return value - step_size * mean / (sqrt(square) * correction + epsilon), mean, square


def _adam_scales(step: Value, rate: Value, log_1: Value, log_2: Value) -> tuple[Value, ...]:
    """The bias corrections, with the learning rate, from the logarithms of the two betas."""
    return rate / -expm1(step * log_1), 1 / sqrt(-expm1(step * log_2))


# A kernel that works in place has the same formula, and so do its overloads for numbers.
KERNELS: dict[str, Callable[..., Any]] = {
    "add": lambda self, other, alpha: self + alpha * other,
    "sub": lambda self, other, alpha: self - alpha * other,
    "rsub": lambda self, other, alpha: other - alpha * self,
    "mul": lambda self, other: self * other,
    "div": lambda self, other: self / other,
    "remainder": _remainder,
    "addcmul": lambda self, tensor1, tensor2, value: self + value * tensor1 * tensor2,
    "lerp": _lerp,
    "neg": lambda self: -self,
    "abs": lambda self: abs(self),
    "reciprocal": lambda self: 1 / self,
    "sqrt": lambda self: sqrt(self),
    "rsqrt": lambda self: 1 / sqrt(self),
    "exp": lambda self: exp(self),
    "log": lambda self: log(self),
    "log1p": lambda self: log1p(self),
    "minimum": lambda self, other: minimum(self, other),
    "maximum": lambda self, other: maximum(self, other),
    "clamp": _clamp,
    "clamp_min": lambda self, min: maximum(self, min),
    # Conditions
    "eq": lambda self, other: self == other,
    "ne": lambda self, other: self != other,
    "lt": lambda self, other: self < other,
    "le": lambda self, other: self <= other,
    "gt": lambda self, other: self > other,
    "ge": lambda self, other: self >= other,
    "logical_and": lambda self, other: (self != 0) & (other != 0),
    "logical_or": lambda self, other: (self != 0) | (other != 0),
    "logical_not": lambda self: self == 0,
    "where": lambda condition, self, other: where(condition != 0, self, other),
    "masked_fill": lambda self, mask, value: where(mask != 0, value, self),
    "sign": lambda self: (self > 0).to(self.kind) - (self < 0).to(self.kind),
    # Copies
    "clone": lambda self: self,
    "_to_copy": lambda self: self,
    "copy": lambda src: src,
    "fill": lambda value: value,
    # Activations
    "relu": lambda self: where(self < 0, 0, self),
    "threshold_backward": lambda grad_output, self, threshold: where(
        self <= threshold, 0, grad_output
    ),
    "tanh": lambda self: tanh(self),
    "tanh_backward": lambda grad_output, output: grad_output * (1 - output * output),
    "sigmoid": lambda self: 1 / (1 + exp(-self)),
    "sigmoid_backward": lambda grad_output, output: grad_output * (1 - output) * output,
    "softplus": lambda self, beta, threshold: where(
        self * beta > threshold, self, log1p(exp(self * beta)) / beta
    ),
    "softplus_backward": _softplus_backward,
}

# These are parts of kernels that are more than one formula.
FORMULAS: dict[str, Callable[..., Any]] = {
    **KERNELS,
    "plus": lambda a, b: a + b,
    "plus_square": lambda a, b: a + b * b,
    "power": lambda base, exponent: exp(exponent * log(base)),
    "mse_loss": lambda self, target: (self - target) * (self - target),
    "mse_loss_backward": lambda grad, scale, self, target: 2 * scale * (self - target) * grad,
    "huber_loss": _huber,
    "huber_loss_backward": lambda grad, scale, self, target, delta: (
        scale * grad * _clamp(self - target, -delta, delta)
    ),
    "adam": _adam,
    "adam_scales": _adam_scales,
}
