"""Record the kernels that a function of tensors calls, and from then on run only those.

At our sizes Python, autograd and allocation cost as much as the arithmetic. A trace has none of
them: forward pass, backward pass and optimiser become one list of kernels on fixed buffers, with
the views and the constants worked out beforehand. The `executor` runs those that it has, and
torch the others.

The executor rounds in its own way. So recording is a rehearsal, whose writes and random draws are
undone: the first call then gives the bits that a later one would, and resuming stays exact.

The function must make the same calls every time. Whatever depends on a Python value that changes,
or on what a tensor holds, goes through `run_eagerly`, and any other effect through `defer`.

Recording needs private parts of torch. Where those are missing or differ, the function is called.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from itertools import starmap
from numbers import Number
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tag, Tensor

try:
    from torch._ops import OpOverload
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves, tree_map_only
except ImportError:  # then `_can_record` fails
    TorchDispatchMode = object  # type: ignore[assignment, misc]
if TYPE_CHECKING:
    from hrl.runtime.executor.jit import Compiler

T = TypeVar("T", Tensor, None)
Rows = TypeVar("Rows", bound=tuple[Tensor, ...])
Buffers = dict[int, list[Any]]  # blocks of memory, by size

KEPT_SIZES, PAYING_CALLS = 4, 32
MAX_CALLS, MAX_BYTES = 5000, 2**29  # a longer function is not worth the memory

# These read nothing of a tensor but its shape.
_FACTORIES = {"ones_like", "zeros_like", "full_like", "new_ones", "new_zeros", "new_full"}
_ALLOCATIONS = {"empty", "empty_like", "new_empty"}
# These would make a tensor of a number at each call.
_BINARY = {"add", "sub", "mul", "div", "remainder", "eq", "ne", "lt", "le", "gt", "ge"}

_OF_ANOTHER_TORCH = (AttributeError, NameError, TypeError, RuntimeError)

_recorder: ContextVar[_Recorder | None] = ContextVar("recorder", default=None)


class KernelTrace:
    """Traces a `function` of no arguments, which works on fixed tensors and returns new ones.

    If it looks at a tensor's values outside `run_eagerly`, or is very long, it is called each time.
    `tolist` and `numpy` go unnoticed, and belong in `run_eagerly`.

    Args:
        exact: leave every kernel to torch, so that the trace gives the function's own bits.
        buffers: to work in, and to add to. Traces that never run at the same time can share them.
    """

    def __init__(
        self,
        function: Callable[[], dict[str, Tensor]],
        exact: bool = False,
        buffers: Buffers | None = None,
    ) -> None:
        self._buffers = {} if buffers is None else buffers
        self._function, self._exact, self._is_new = function, exact, True
        self.kernels: list[Callable[[], Any]] | None = None

    def __call__(self) -> dict[str, Tensor]:
        if self._is_new and _can_record():
            self._record(None if self._exact else _compiler())
        if self.kernels is None:
            return self._function()
        with torch.inference_mode():
            for kernel in self.kernels:
                kernel()
            return dict(zip(self._results, _clones(list(self._results.values())), strict=True))

    def _record(self, compiler: Compiler | None) -> None:
        token = _recorder.set(recorder := _Recorder())
        try:
            with recorder:
                self._results = self._function()
        except _Unrepeatable:
            return
        finally:
            _recorder.reset(token)
            recorder.undo()
            self._is_new = False
        with torch.inference_mode(), suppress(*_OF_ANOTHER_TORCH):
            self.kernels = _plan(
                recorder.calls, list(self._results.values()), self._buffers, compiler
            )


class Traced(Generic[Rows]):
    """Traces a `function` of a named tuple of tensors, once for each batch size.

    Args:
        calls: how many come in a row. If they are too few to pay for a recording, a size is traced
            only once it has come often, and without the executor, since a resumed run does not know
            what came before.
    """

    def __init__(self, function: Callable[[Rows], dict[str, Tensor]], calls: int) -> None:
        self._function, self._repeats = function, calls >= PAYING_CALLS
        self._traces: dict[int, tuple[Rows, KernelTrace] | None] = {}
        self._seen: dict[int, int] = {}

    def __call__(self, rows: Rows) -> dict[str, Tensor]:
        if not _can_record():
            return self._function(rows)
        size = len(rows[0])
        if size not in self._traces:
            self._traces = dict([*self._traces.items(), (size, None)][-KEPT_SIZES:])
        self._seen = {k: self._seen.get(k, 0) + (k == size) for k in self._traces}
        if not self._repeats and self._seen[size] <= PAYING_CALLS:
            return self._function(rows)
        if (known := self._traces[size]) is None:
            fixed = tree_map_only(Tensor, torch.clone, rows)
            trace = KernelTrace(partial(self._function, fixed), exact=not self._repeats)
            known = self._traces[size] = fixed, trace
        torch._foreach_copy_(list(known[0]), list(rows))
        return known[1]()


def _descends(compiler: Compiler | None) -> bool:
    """Whether a trace of a small gradient descent gives the right numbers."""
    with suppress(*_OF_ANOTHER_TORCH, OSError), torch.inference_mode(False), torch.enable_grad():
        weight, rate = torch.tensor([[4.0, 8.0]], requires_grad=True), [0.25]

        def descend() -> dict[str, Tensor]:
            (gradient,) = torch.autograd.grad((weight @ weight.mT).sum(), weight)
            weight.detach().sub_(run_eagerly(lambda: torch.tensor(rate[0])) * gradient)
            defer(lambda: rate.insert(0, rate[0] / 2))
            return {"gradient": gradient}

        trace, gradient = KernelTrace(descend), torch.zeros(1, 2)
        trace._record(compiler)
        for _ in range(2 * bool(trace.kernels)):
            torch._foreach_copy_([gradient], [trace()["gradient"]])
        return (gradient.tolist(), weight.tolist()) == ([[4, 8]], [[1.5, 3]])
    return False


@cache
def _can_record() -> bool:
    if not (works := _descends(None)):
        warnings.warn(
            f"updates are slower under torch {torch.__version__}, whose kernels hrl cannot record; "
            "upgrade hrl, or install the torch in its constraints.txt",
            stacklevel=2,
        )
    return works


@cache
def _compiler() -> Compiler | None:
    """The executor's, if it works on this machine."""
    with suppress(ImportError, OSError, RuntimeError):  # as where no memory may hold new code
        from hrl.runtime.executor import jit

        if not (processor := jit.host()):
            return None
        if _descends(compiler := jit.Compiler(processor)):
            return compiler
    warnings.warn(
        "llvmlite does not work here, so updates are slower and round differently; install the "
        "llvmlite in hrl's constraints.txt",
        stacklevel=2,
    )
    return None


def run_eagerly(function: Callable[..., T], *tensors: Tensor) -> T:
    """`function(*tensors)`, which a trace calls again each time. Its result keeps its shape.

    The rehearsal calls it too, so calling it twice must change no more than calling it once, except
    for random draws.
    """
    recorder = _recorder.get()
    if recorder is None or recorder.paused:
        return function(*tensors)
    recorder.paused = True
    try:
        call: Callable[..., Any] = function
        result = tree_map_only(Tensor, torch.clone, call(*tensors))  # it may alias other data
        recorder.add(_Call(function, tensors, {}, _tensors(result), []))
    finally:
        recorder.paused = False
    return result


def defer(function: Callable[..., None], *tensors: Tensor) -> None:
    """As `run_eagerly`, for an effect such as counting. The rehearsal leaves it out."""
    if (recorder := _recorder.get()) is None or recorder.paused:
        function(*tensors)
    else:
        recorder.add(_Call(function, tensors, {}, [], []))


class _Unrepeatable(BaseException):
    """Ends a rehearsal. No handler of ordinary errors may swallow it."""


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    made: list[Tensor]
    changed: list[Tensor]

    @property
    def inputs(self) -> list[Tensor]:
        return _tensors((self.args, self.kwargs))

    @property
    def name(self) -> str:
        is_kernel = isinstance(self.function, OpOverload)
        return self.function._opname if is_kernel else ""  # type: ignore[attr-defined]

    @property
    def is_plain(self) -> bool:
        """Whether it is one of torch's kernels, and draws nothing."""
        tags = getattr(self.function, "tags", ())
        return bool(self.name) and Tag.nondeterministic_seeded not in tags

    @property
    def is_pure(self) -> bool:
        """Whether the same inputs always give the same new tensors."""
        return self.is_plain and not self.changed


class _Recorder(TorchDispatchMode):
    """Holds on to every tensor, so that an address names one block of memory."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.paused, self._bytes = False, 0
        self._own: set[int] = set()  # the blocks that the function has made
        self._undoings: list[Callable[[], Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch spends seconds on importing its compiler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with _ends_rehearsal():
            given = _arguments(op, args, kwargs)
            changed = _tensors([given.get(name) for name in _written_by(op)])
            self._keep_for_undoing(op, given, [] if self.paused else changed)
        result = op(*args, **kwargs)
        if self.paused:
            return result
        with _ends_rehearsal():
            known = {_block(tensor) for tensor in _tensors(given)}
            made = [tensor for tensor in _tensors(result) if _block(tensor) not in known]
            if made or changed:  # otherwise it is a view, which stays valid
                self.add(_Call(op, args, kwargs, made, changed))
            if len(self.calls) > MAX_CALLS or self._bytes > MAX_BYTES or _varies(op, args, result):
                raise _Unrepeatable
        return result

    def add(self, call: _Call) -> None:
        self.calls.append(call)
        self._own.update(map(_block, call.made))
        self._bytes += sum(tensor.nbytes for tensor in call.made)

    def _keep_for_undoing(self, op: Any, given: dict[str, Any], changed: list[Tensor]) -> None:
        if Tag.nondeterministic_seeded in op.tags:
            generator = given.get("generator") or torch.default_generator
            self._undoings.append(partial(generator.set_state, generator.get_state()))
        for tensor in (tensor for tensor in changed if _block(tensor) not in self._own):
            self._undoings.append(partial(tensor.copy_, tensor.clone()))

    def undo(self) -> None:
        """Restore the generators, and the tensors that were there before."""
        with torch.inference_mode():
            while self._undoings:
                self._undoings.pop()()


@contextmanager
def _ends_rehearsal() -> Iterator[None]:
    try:
        yield
    except _OF_ANOTHER_TORCH as error:
        raise _Unrepeatable from error


@cache
def _written_by(op: OpOverload) -> list[str]:
    """The names of the arguments that a kernel changes."""
    return [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]


def _arguments(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A kernel's arguments by name."""
    return dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs


def _varies(op: OpOverload, args: Sequence[Any], result: Any) -> bool:
    """Whether the calls after this one may depend on what its tensors hold."""
    if op is torch.ops.aten.index.Tensor:
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    reshapes = Tag.dynamic_output_shape in op.tags or Tag.inplace_view in op.tags
    return reshapes or isinstance(result, Number)


def _plan(
    calls: list[_Call], results: list[Tensor], shared: Buffers, compiler: Compiler | None
) -> list[Callable[[], Any]]:
    """The calls that are needed, on as few buffers as possible, so that those stay in the cache."""
    kept = {_block(result) for result in results}
    calls = list(_without_constants(_without_unread(calls, kept)))
    last_use = {
        _block(tensor): position
        for position, call in enumerate(calls)
        for tensor in call.inputs + call.made
    }
    buffers: dict[int, Any] = {}
    free: Buffers = defaultdict(list, {size: list(same) for size, same in shared.items()})

    def moved(tensor: Tensor) -> Tensor:
        storage = buffers.get(_block(tensor), tensor.untyped_storage())
        empty = torch.empty(0, dtype=tensor.dtype)
        return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    steps: list[tuple[_Call, _Call]] = []  # as each was recorded, and on the buffers
    for position, call in enumerate(calls):
        for tensor in call.made:
            if _block(tensor) not in kept:
                own = tensor.untyped_storage()
                if not (spare := free[own.nbytes()]):
                    spare.append(own.clone())
                    shared.setdefault(own.nbytes(), []).extend(spare)
                buffers[_block(tensor)] = spare.pop()
        if call.name not in _ALLOCATIONS:
            parts = tree_map_only(Tensor, moved, list(call[1:]))
            steps.append((call, _Call(call.function, *parts)))
        for block in dict.fromkeys(map(_block, call.inputs + call.made)):
            if last_use[block] == position and block in buffers:
                free[buffers[block].nbytes()].append(buffers[block])
    return list(_executed(steps, compiler) if compiler else starmap(_kernel, steps))


def _executed(steps: list[tuple[_Call, _Call]], compiler: Compiler) -> Iterator[Callable[[], Any]]:
    """The calls, with each run of those that the executor has as one program."""
    from hrl.runtime.executor.lowering import lower
    from hrl.runtime.executor.program import Program

    program = Program(compiler)
    for recorded, call in steps:
        if call.name:
            given = _arguments(call.function, call.args, call.kwargs)
            if lower(program, call.function, given, call.made or call.changed):
                continue
        if program.instructions:
            yield program.finished()
        yield _kernel(recorded, call)
    if program.instructions:
        yield program.finished()


def _without_unread(calls: list[_Call], results: set[int]) -> list[_Call]:
    """Drop calls whose results nothing reads, such as the gradients of a frozen network."""
    own = {_block(tensor) for call in calls for tensor in call.made}
    read, needed = set(results), []
    for call in reversed(calls):
        written = set(map(_block, call.made + call.changed))
        if not call.is_plain or written & read or written - own:
            read.update(map(_block, call.inputs))
            needed.append(call)
    return needed[::-1]


def _without_constants(calls: list[_Call]) -> Iterator[_Call]:
    """Drop calls whose results are the same each time, and so are in their buffers already."""
    changing = {_block(tensor) for call in calls for tensor in call.changed}
    constant: set[int] = set()
    for call in calls:
        made = set(map(_block, call.made))
        settled = call.name in _FACTORIES or constant.issuperset(map(_block, call.inputs))
        if call.is_pure and settled and not made & changing:
            constant |= made
        else:
            yield call


def _kernel(recorded: _Call, call: _Call) -> Callable[[], Any]:
    """`call` by the quickest route. Torch's own bindings are three times quicker than `ops`."""
    name, made, args, kwargs = call.name, call.made, list(call.args), call.kwargs
    if name.rstrip("_") in _BINARY and isinstance(args[1], Number):
        args[1] = torch.tensor(args[1], dtype=torch.result_type(*args[:2]))
    if not made:
        return partial(getattr(Tensor, name, call.function), *args, **kwargs)
    if name in ("clone", "_to_copy"):
        return partial(made[0].copy_, args[0])
    bound = getattr(torch._C._VariableFunctions, name, getattr(torch._C._nn, name, None))
    if bound and call.is_pure and len(made) == 1 and _takes_out(bound, recorded):
        return partial(bound, *args, **kwargs, out=made[0])
    return partial(_copy, made, partial(call.function, *args, **kwargs))


def _takes_out(function: Callable[..., Any], call: _Call) -> bool:
    out = call.made[0].new_empty(0)
    try:
        function(*call.args, **call.kwargs, out=out)
    except (TypeError, RuntimeError):
        return False
    return out.untyped_storage().nbytes() == call.made[0].nbytes  # some use it as a workspace


def _copy(buffers: list[Tensor], function: Callable[[], Any]) -> None:
    result = function()
    if isinstance(result, Tensor):
        buffers[0].copy_(result)
    else:
        torch._foreach_copy_(buffers, [each for each in result if each is not None])


def _clones(tensors: list[Tensor]) -> Sequence[Tensor]:
    """In one call if torch can, since each call lets another thread take Python's lock."""
    if tensors and hasattr(torch, "_foreach_clone"):
        return torch._foreach_clone(tensors)
    return [tensor.clone() for tensor in tensors]


def _tensors(nest: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, Tensor)]


def _block(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
