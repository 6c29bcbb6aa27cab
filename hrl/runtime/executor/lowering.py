"""From torch's kernels to the executor's instructions.

A lowering gets the program, the kernel's result, and those of its arguments that it names. Any
other argument must have its default, or the kernel is left to torch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from hrl.runtime.executor import routines
from hrl.runtime.executor.formulas import KERNELS
from hrl.runtime.executor.program import MOST_REPEATS, Program, Unsupported

# Beyond so many multiplications, torch's libraries have the better use of caches, and sooner where
# they have several threads or a unit for matrices, as Apple's processors do.
LARGEST_PRODUCT, LARGEST_SMALL_PRODUCT = 2**27, 2**19
LONGEST_SUM = 2**13  # its terms are added in order, which loses more digits than torch does

_ALIASES = {"sgn": "sign", "clamp_max": "clamp"}
_OF_BOOLEANS = {f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "not")}
# The result has been made already, so what these would say about it is known.
_OF_THE_RESULT = {
    *("self", "size", "input_sizes", "out", "grad_input", "keepdim", "dtype", "layout", "device"),
    *("memory_format", "pin_memory", "non_blocking"),
}


def lower(program: Program, kernel: Any, given: Mapping[str, Any], results: list[Tensor]) -> bool:
    """Add the instructions of a `kernel` with the `given` arguments. False if there are none."""
    name, before = kernel._opname.removesuffix("_"), len(program.instructions)
    out: Any = results[0] if len(results) == 1 else results
    if name in _OF_BOOLEANS and out.dtype == torch.bool:
        name = _OF_BOOLEANS[name]
    name = _ALIASES.get(name, name)
    if (lowering := LOWERINGS.get(name) or KERNELS.get(name)) is None:
        return False
    defaults = {each.name: each.default_value for each in kernel._schema.arguments}
    names, values = _parameters(lowering), defaults | dict(given)
    others = values.keys() - {*names, *_OF_THE_RESULT}
    if any(isinstance(values[k], Tensor) or values[k] != defaults[k] for k in others):
        return False
    try:
        if name in LOWERINGS:
            lowering(program, out, **{key: values[key] for key in names[2:] if key in values})
        elif name == "remainder" and out.dtype != torch.int64:
            raise Unsupported
        else:
            program.map(name, out, *map(values.get, names))
    except Unsupported:
        del program.instructions[before:]
        return False
    return True


@cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    return [k for k, p in signature(function).parameters.items() if p.kind != p.KEYWORD_ONLY]


def _product(program: Program, result: Tensor, self: Tensor, mat2: Tensor) -> None:
    is_alone = torch.get_num_threads() == 1 and program.is_wide
    size = math.prod(result.shape[-2:]) * self.shape[-1]
    if not 0 < size <= (LARGEST_PRODUCT if is_alone else LARGEST_SMALL_PRODUCT):
        raise Unsupported
    stacks = (x if x.ndim == 3 else x[None] for x in (result, self, mat2))
    for matrices in zip(*stacks, strict=True):
        program.product(*matrices)


def _addmm(program: Program, result: Tensor, self: Tensor, mat1: Tensor, mat2: Tensor) -> None:
    if result.untyped_storage().data_ptr() == self.untyped_storage().data_ptr():
        raise Unsupported
    _product(program, result, mat1, mat2)
    program.map("plus", result, result, self)


def _baddbmm(
    program: Program, result: Tensor, self: Tensor, batch1: Tensor, batch2: Tensor
) -> None:
    _addmm(program, result, self, batch1, batch2)


def _refuse_truncation(result: Tensor, terms: Tensor) -> None:
    if terms.is_floating_point() and result.dtype == torch.int64:
        raise Unsupported


def _reduce(
    program: Program, result: Tensor, self: Tensor, dim: Any = None, *, formula: str, first: float
) -> None:
    listed = [dim] if isinstance(dim, int) else dim or range(self.ndim)
    reduced = {axis % max(self.ndim, 1) for axis in listed}
    if not 0 < self.numel() <= LONGEST_SUM * result.numel():
        raise Unsupported
    if math.isinf(first) and not result.is_floating_point():
        raise Unsupported
    _refuse_truncation(result, self)
    total = result
    for axis in sorted(reduced) if result.ndim < self.ndim else ():
        total = total.unsqueeze(axis)
    program.copy(result, first)
    program.map(formula, total.expand_as(self), total, self)


_sum = partial(_reduce, formula="plus", first=0)


def _mean(program: Program, result: Tensor, self: Tensor, dim: Any = None) -> None:
    _sum(program, result, self, dim)
    program.map("div", result, result, self.numel() / result.numel())


def _norm(program: Program, result: Tensor, self: Tensor, dim: Any) -> None:
    _reduce(program, result, self, dim, formula="plus_square", first=0)
    program.map("sqrt", result, result)


def _cumsum(program: Program, result: Tensor, self: Tensor, dim: int) -> None:
    if not self.ndim or self.shape[dim] > MOST_REPEATS:
        raise Unsupported
    _refuse_truncation(result, self)
    sums = result.unbind(dim)
    for before, total, term in zip([0, *sums], sums, self.unbind(dim), strict=False):
        program.map("plus", total, before, term)


def _pow(program: Program, result: Tensor, self: Any, exponent: Any) -> None:
    if isinstance(exponent, Tensor):
        if isinstance(self, Tensor) or self <= 0 or not result.is_floating_point():
            raise Unsupported
    elif exponent in (1, 2):
        return program.map("mul", result, self, self if exponent == 2 else 1)
    elif exponent % 1 == 0:
        raise Unsupported
    return program.map("power", result, self, exponent)


def _loss(
    program: Program,
    result: Tensor,
    self: Tensor,
    target: Tensor,
    reduction: int,
    delta: Any = None,
    *,
    name: str,
) -> None:
    """`reduction` is 0 for none, 1 for the mean and 2 for the sum."""
    terms = program.scratch(*self.shape) if reduction else result
    program.map(name, terms, self, target, *[delta] * (delta is not None))
    if reduction:
        (_mean if reduction == 1 else _sum)(program, result, terms)


def _loss_backward(
    program: Program,
    result: Tensor,
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    reduction: int,
    delta: Any = None,
    *,
    name: str,
) -> None:
    scale = 1 / self.numel() if reduction == 1 else 1.0
    program.map(name, result, grad_output, scale, self, target, *[delta] * (delta is not None))


def _cat(program: Program, result: Tensor, tensors: Sequence[Tensor], dim: int) -> None:
    tensors = [tensor for tensor in tensors if tensor.numel()]
    if tensors:
        for place, part in zip(
            result.split([x.shape[dim] for x in tensors], dim), tensors, strict=True
        ):
            program.copy(place, part)


def _stack(program: Program, result: Tensor, tensors: Sequence[Tensor], dim: int) -> None:
    for place, part in zip(result.unbind(dim), tensors, strict=True):
        program.copy(place, part)


def _select_backward(
    program: Program, result: Tensor, grad_output: Tensor, dim: int, index: int
) -> None:
    program.copy(result, 0)
    program.copy(result.select(dim, index), grad_output)


def _slice_backward(
    program: Program, result: Tensor, grad_output: Tensor, dim: int, start: int, end: int, step: int
) -> None:
    program.copy(result, 0)
    program.copy(torch.ops.aten.slice(result, dim, start, end, step), grad_output)


def _index_select(program: Program, result: Tensor, self: Tensor, dim: int, index: Tensor) -> None:
    """`index` may have any shape, which takes the place of the axis `dim`."""
    if not self.numel() or not self.ndim or result.ndim != self.ndim + index.ndim - 1:
        raise Unsupported
    dim %= self.ndim
    first = self.select(dim, 0)[(slice(None),) * dim + (None,) * index.ndim]
    index = index[(..., *[None] * (self.ndim - dim - 1))]
    program.gather(result, index, first, self.shape[dim], self.stride(dim))


def _index(program: Program, result: Tensor, self: Tensor, indices: Sequence[Any]) -> None:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        raise Unsupported
    _index_select(program, result, self, *given[0])


def _take(program: Program, result: Tensor, self: Tensor, index: Tensor) -> None:
    if self.ndim != 1 and not self.is_contiguous():
        raise Unsupported
    _index_select(program, result, self if self.ndim == 1 else self.view(-1), 0, index)


def _gather(program: Program, result: Tensor, self: Tensor, dim: int, index: Tensor) -> None:
    if not self.numel() or not self.ndim:
        raise Unsupported
    first = self.narrow(dim, 0, 1)[tuple(map(slice, index.shape))]
    program.gather(result, index, first, self.shape[dim], self.stride(dim))


def _as_rows(size: int, *tensors: Tensor | None) -> list[Tensor]:
    if any(tensor is None or not tensor.is_contiguous() for tensor in tensors):
        raise Unsupported
    return [tensor.view(-1, size) for tensor in tensors if tensor is not None]


def _layer_norm(
    program: Program,
    results: list[Tensor],
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor,
    bias: Tensor,
    eps: float,
) -> None:
    matrices = _as_rows(math.prod(normalized_shape), results[0], input, weight, bias)
    columns = _as_rows(1, *results[1:], torch.tensor(eps))
    program.normalise(
        routines.layer_norm, *(x.expand(len(columns[0]), -1) for x in matrices + columns)
    )


def _layer_norm_backward(
    program: Program,
    result: Tensor,
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    output_mask: Sequence[bool],
) -> None:
    if list(output_mask) != [True, False, False]:
        raise Unsupported
    matrices = _as_rows(math.prod(normalized_shape), result, grad_out, input, weight)
    columns = _as_rows(1, mean, rstd)
    program.normalise(
        routines.layer_norm_backward, *(x.expand(len(columns[0]), -1) for x in matrices + columns)
    )


def _foreach_lerp(
    program: Program, _: Any, self: list[Tensor], tensors1: list[Tensor], weight: Any = None
) -> None:
    if not isinstance(weight, int | float):
        raise Unsupported
    for own, end in zip(self, tensors1, strict=True):
        program.map("lerp", own, own, end, weight)


def _adam(
    program: Program,
    _: Any,
    self: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    max_exp_avg_sqs: list[Tensor],
    state_steps: list[Tensor],
    lr: Any,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    amsgrad: bool,
    maximize: bool,
) -> None:
    if weight_decay or amsgrad or maximize or len({x.data_ptr() for x in state_steps}) != 1:
        raise Unsupported
    scales = program.scratch(2).unbind()
    program.map("adam_scales", scales, state_steps[0], lr, math.log(beta1), math.log(beta2))
    for value, gradient, mean, square in zip(self, grads, exp_avgs, exp_avg_sqs, strict=True):
        inputs = value, gradient, mean, square, 1 - beta1, beta2, 1 - beta2, eps, *scales
        program.map("adam", [value, mean, square], *inputs)


def _filled(number: int) -> Callable[[Program, Tensor], None]:
    return lambda program, result: program.copy(result, number)


LOWERINGS: dict[str, Callable[..., None]] = {
    "mm": _product,
    "bmm": _product,
    "addmm": _addmm,
    "baddbmm": _baddbmm,
    "sum": _sum,
    "mean": _mean,
    "amin": partial(_reduce, formula="minimum", first=math.inf),
    "amax": partial(_reduce, formula="maximum", first=-math.inf),
    "any": partial(_reduce, formula="logical_or", first=0),
    "all": partial(_reduce, formula="logical_and", first=1),
    "linalg_vector_norm": _norm,
    "cumsum": _cumsum,
    "pow": _pow,
    **{name: partial(_loss, name=name) for name in ("mse_loss", "huber_loss")},
    **{
        f"{x}_backward": partial(_loss_backward, name=f"{x}_backward")
        for x in ("mse_loss", "huber_loss")
    },
    "cat": _cat,
    "stack": _stack,
    "select_backward": _select_backward,
    "slice_backward": _slice_backward,
    "index_select": _index_select,
    "index": _index,
    "take": _take,
    "gather": _gather,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "_foreach_lerp": _foreach_lerp,
    "_fused_adam": _adam,
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), _filled(0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _filled(1)),
}
