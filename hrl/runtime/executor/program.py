"""Instructions on tensors, and the programs that call many of them at once."""

from collections.abc import Callable, Sequence
from itertools import accumulate, product
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hrl.runtime.executor import routines
from hrl.runtime.executor.jit import Compiler
from hrl.runtime.executor.routines import BLOCK, Form

MOST_REPEATS = 64  # instructions for one kernel, whose tensors have more than two axes
MOST_STRIDED = 2**15  # entries that are worth taking one at a time
SHORTEST_VECTOR = 4
DTYPES = {getattr(torch, name): name for name in routines.TYPES}


class Unsupported(Exception):
    """The executor lacks this kernel in this form, or would be slower at it than torch."""


class Axis(NamedTuple):
    size: int
    strides: Sequence[int]  # of each operand, in entries


def _axes(tensors: Sequence[Tensor]) -> list[Axis]:
    """The axes of tensors of one shape, merged wherever all of them allow it."""
    each = map(Axis, tensors[0].shape, zip(*(tensor.stride() for tensor in tensors), strict=True))
    merged: list[Axis] = []
    for axis in sorted((axis for axis in each if axis.size > 1), key=lambda x: tuple(x.strides)):
        if merged and [merged[-1].size * s for s in merged[-1].strides] == list(axis.strides):
            merged[-1] = Axis(merged[-1].size * axis.size, merged[-1].strides)
        else:
            merged.append(axis)
    return merged


def _operand(tensor: Tensor, row_stride: int, column_stride: int, offset: int = 0) -> list[int]:
    size = tensor.element_size()
    return [tensor.data_ptr() + size * offset, size * row_stride, size * column_stride]


class Program:
    """Instructions that run as one call. Those that are added go at its end."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler, self._lanes = compiler, compiler.processor.lanes
        self.is_wide = self._lanes > 4
        self.instructions: list[list[int]] = []  # each begins with its routine's address
        self._held: list[Any] = []  # so that every address stays valid
        self._scratch: dict[int, Tensor] = {}
        self._fault = torch.zeros((), dtype=torch.int64)

    def finished(self) -> Callable[[], None]:
        """A function that runs the instructions so far. The next ones begin a new function."""
        words = torch.tensor([word for each in self.instructions for word in each[1:]])
        places = accumulate((8 * (len(x) - 1) for x in self.instructions), initial=words.data_ptr())
        pairs = [
            word for x, at in zip(self.instructions, places, strict=False) for word in (x[0], at)
        ]
        table = torch.tensor([len(self.instructions), *pairs])
        self._held += [words, table]
        self.instructions = []
        run, address, fault = self._compiler.run, table.data_ptr(), self._fault.numpy()

        def call(_: Program = self) -> None:
            run(address)
            if fault:
                fault[...] = 0
                raise IndexError("an index is out of range")

        return call

    def scratch(self, *shape: int) -> Tensor:
        """Floats that hold their values only until the next call for as many."""
        if prod(shape) not in self._scratch:
            self._scratch[prod(shape)] = torch.empty(prod(shape))
        return self._scratch[prod(shape)].view(shape)

    def _add(self, address: int, numbers: Sequence[int], operands: Sequence[list[int]]) -> None:
        self.instructions.append([address, *numbers, *(word for x in operands for word in x)])

    def _hold(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:  # a double is a number that autograd has wrapped
            if tensor.dtype not in DTYPES or (tensor.dtype == torch.float64 and tensor.ndim):
                raise Unsupported
        self._held += tensors

    def _each_entry(
        self,
        tensors: Sequence[Tensor],
        fits: Callable[[Sequence[int]], bool],
        address: Callable[[int, list[Form]], int],
        numbers: Sequence[int] = (),
    ) -> None:
        """Call a routine on matrices that cover tensors of the first one's shape.

        Args:
            fits: whether an axis with these strides can be taken a vector at a time.
            address: the routine for so many lanes and those forms.
        """
        self._hold(tensors)
        if not tensors[0].numel():
            return
        tensors = [tensor.expand(tensors[0].shape) for tensor in tensors]
        axes = sorted([*_axes(tensors), *[Axis(1, [0] * len(tensors))] * 2], key=lambda x: x.size)
        vectors = [axis for axis in axes if axis.size >= SHORTEST_VECTOR and fits(axis.strides)]
        axes.remove(columns := (vectors or axes)[-1])
        *outer, rows = axes
        is_slow = not vectors and tensors[0].numel() > MOST_STRIDED
        if is_slow or prod(axis.size for axis in outer) > MOST_REPEATS:
            raise Unsupported
        pairs = zip(tensors, columns.strides, strict=True)
        forms = [Form(DTYPES[x.dtype], bool(vectors) and not stride) for x, stride in pairs]
        routine = address(self._lanes if vectors else 1, forms)
        for index in product(*(range(axis.size) for axis in outer)):
            operands = [
                _operand(
                    x,
                    rows.strides[i],
                    columns.strides[i],
                    sum(n * axis.strides[i] for n, axis in zip(index, outer, strict=True)),
                )
                for i, x in enumerate(tensors)
            ]
            self._add(routine, [rows.size, columns.size, *numbers], operands)

    def map(self, name: str, outs: Tensor | Sequence[Tensor], *inputs: Any) -> None:
        """`outs` = the formula of that `name`. An input is a tensor, a number or None.

        If `outs` repeats along an axis and is an input too, the formula accumulates along it.
        """
        outs = [outs] if isinstance(outs, Tensor) else list(outs)
        given = [x for x in (*outs, *inputs) if x is not None]
        dtypes = {x.dtype for x in inputs if isinstance(x, Tensor)}
        if dtypes == {torch.float64} or any(out.dtype == torch.float64 for out in outs):
            raise Unsupported
        has_floats = any(
            x.is_floating_point() if isinstance(x, Tensor) else isinstance(x, float) for x in given
        )
        has_integers = any(getattr(x, "dtype", None) == torch.int64 for x in given)
        dtype = torch.int64 if has_integers and not has_floats else torch.float32
        tensors = [x if isinstance(x, Tensor) else torch.tensor(x).to(dtype) for x in given]

        def fits(strides: Sequence[int]) -> bool:  # no processor divides vectors of integers
            return {*strides[: len(outs)]} == {1} and max(strides) == 1 and name != "remainder"

        def address(lanes: int, forms: list[Form]) -> int:
            found = iter(forms)
            own = tuple(None if x is None else next(found) for x in (*outs, *inputs))
            return self._compiler.address(
                routines.elementwise, lanes, name, DTYPES[dtype], len(outs), own
            )

        self._each_entry(tensors, fits, address)

    def copy(self, out: Tensor, source: Any) -> None:
        self.map("clone", out, source)

    def gather(self, out: Tensor, index: Tensor, first: Tensor, size: int, stride: int) -> None:
        """out = the entries that lie `index` times `stride` after `first`, on an axis of `size`."""
        if index.dtype != torch.int64:
            raise Unsupported
        self._each_entry(
            [out, index, first],
            lambda strides: tuple(strides) == (1, 0, 1),
            lambda lanes, forms: self._compiler.address(routines.gather, lanes, tuple(forms)),
            [size, stride * first.element_size(), self._fault.data_ptr()],
        )

    def on_rows(
        self, routine: Callable[..., None], *matrices: Tensor, depth: Any = (), options: Any = ()
    ) -> None:
        """Call a routine on matrices of floats, whose size is the first one's."""
        if any(matrix.dtype != torch.float32 for matrix in matrices):
            raise Unsupported
        self._hold(matrices)
        operands = [_operand(matrix, *matrix.stride()) for matrix in matrices]
        self._add(self._compiler.address(routine, *options), [*matrices[0].shape, *depth], operands)

    def normalise(self, routine: Callable[..., None], *matrices: Tensor) -> None:
        self.on_rows(routine, *matrices, options=[self._lanes])

    def product(self, out: Tensor, left: Tensor, right: Tensor) -> None:
        """out = left right, for matrices."""
        if not _has_whole_rows(out) or (not _has_whole_rows(right) and len(out) == 1):
            out, left, right = out.mT, right.mT, left.mT
        if not _has_whole_rows(out):
            raise Unsupported
        if not _has_whole_rows(right):
            source, right = right, self.scratch(*right.shape)
            if source.stride(0) == 1 and not any(side % BLOCK for side in right.shape):
                self.on_rows(routines.transpose, right, source.mT)
            else:
                self.copy(right, source)
        options = self._lanes, self._compiler.processor.tile_width
        self.on_rows(routines.product, out, left, right, depth=[len(right)], options=options)


def _has_whole_rows(matrix: Tensor) -> bool:
    return matrix.stride(1) == 1 or matrix.shape[1] == 1
