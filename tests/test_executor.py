"""The executor's kernels agree with torch's, on any shapes and strides and at each vector width."""

import math
import threading
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from hrl.runtime import kernel_traces
from hrl.runtime.executor import jit, routines
from hrl.runtime.kernel_traces import KernelTrace

pytestmark = pytest.mark.skipif(not jit.host(), reason="this processor has no vector FMA")
SPECIAL = [0, -0.0, 1e-42, 1e-30, 1e-8, 0.5, 1, 19.9, 20.1, 87, 89, 200, 1e30, math.inf, math.nan]


@cache
def compiler(lanes=None):
    """The tiles of AVX-512, AVX2 and NEON, each compiled for this processor."""
    host = jit.host()
    return jit.Compiler(
        host._replace(lanes=lanes, tile_width=2 if lanes == 8 else 4) if lanes else host
    )


def executed(function, *tensors, lanes=None, whole=True):
    """`function(*tensors)` from a trace that was recorded on zeros."""
    fixed = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).zero_() for x in tensors]
    trace = KernelTrace(lambda: {"result": function(*fixed)})
    trace._record(compiler(lanes))
    # Nothing was left to torch.
    assert not whole or [kernel.__qualname__.split(".")[0] for kernel in trace.kernels] == [
        "Program"
    ]
    for own, given_one in zip(fixed, tensors, strict=True):
        own.copy_(given_one)
    return trace()["result"]


def agrees(function, *tensors, rtol=2e-5, atol=2e-5, **options):
    expected = function(*(x.clone() for x in tensors))
    found = executed(function, *tensors, **options)
    torch.testing.assert_close(found, expected, rtol=rtol, atol=atol, equal_nan=True)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def gradient(function):
    def of(x, *rest):
        x = x.detach().requires_grad_()
        result = function(x, *rest)
        return torch.autograd.grad(result, x, result.detach())[0]

    return of


UNARY = (
    "exp",
    "log",
    "log1p",
    "tanh",
    "sigmoid",
    "sqrt",
    "rsqrt",
    "reciprocal",
    "relu",
    "neg",
    "abs",
    "square",
)


@pytest.mark.parametrize("name", [*UNARY, "softplus"])
def test_a_function_is_right_to_the_last_digits_everywhere(name):
    sizes = torch.cat([torch.logspace(-12, 2.2, 3001), torch.tensor(SPECIAL)])
    x = torch.cat([sizes, -sizes, sizes - 1])
    agrees(getattr(torch, name, None) or F.softplus, x, rtol=6e-7, atol=1e-38)


BINARY = {
    "add": lambda a, b: a.add(b, alpha=2) - 3,
    "sub": lambda a, b: 1 - a.sub(b, alpha=3),
    "div": lambda a, b: a / (b * b + 1),
    "in place": lambda a, b: (a + b).mul_(b).clamp_(-1, 2),
    "extremes": lambda a, b: a.minimum(b) + 2 * a.maximum(b),
    "where": lambda a, b: torch.where((a > b) & ~(a >= 1) | (b == 0), a, b).masked_fill(a < 0, 7),
    "sign": lambda a, b: (a - b).sign(),
    "cast": lambda a, b: (3.7 * a).long() + b.bool() + (a != b).float(),
    "remainder": lambda a, b: (9 * a + b).long() % 4 + (9 * a).long() % -3,
    "cat": lambda a, b: torch.cat([a, b.expand_as(a), a], -1),
    "stack": lambda a, b: torch.stack([a, b.expand_as(a)], 1),
    "powers": lambda a, b: 0.9**a + (b * b + 1) ** 0.7,
}


@st.composite
def operands(draw):
    """Two tensors of any layout, the second of which broadcasts."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 17]), min_size=1, max_size=3))
    kept = [size if draw(st.booleans()) else 1 for size in shape]
    order = draw(st.permutations(range(len(shape))))
    first = normal(*(shape[i] for i in order)).permute(*map(order.index, range(len(shape))))
    return first, normal(*kept, 2, seed=1)[..., 0]


@pytest.mark.parametrize("name", BINARY)
@given(operands(), st.booleans())
def test_elementwise_kernels(name, pair, whole_numbers):
    agrees(BINARY[name], *((3 * x).long() if whole_numbers else x for x in pair))


@pytest.mark.parametrize("name", ["sum", "mean", "amin", "amax", "norm", "any", "all", "cumsum"])
@given(operands(), st.integers(0, 2), st.booleans())
def test_reductions(name, pair, axis, keeps):
    x, axis = pair[0] > 0 if name in ("any", "all") else pair[0], axis % pair[0].ndim
    options = {} if name == "cumsum" else {"keepdim": keeps}
    agrees(lambda x: getattr(x, name)(dim=axis, **options), x)
    if name != "cumsum":
        agrees(lambda x: getattr(x, name)(), x)


sides = st.sampled_from([1, 5, 6, 8, 13, 16, 64, 67, 72])


@given(sides, sides, sides, st.booleans(), st.booleans(), st.sampled_from([4, 8, 16]))
def test_products(rows, depth, columns, turns_left, turns_right, lanes):
    left = normal(2, depth, rows).mT if turns_left else normal(2, rows, depth)
    right = normal(2, columns, depth).mT if turns_right else normal(2, depth, columns)
    agrees(torch.baddbmm, normal(2, 1, columns), left, right, lanes=lanes, atol=1e-4)
    # The width of a vector changes no bit.
    widths = [executed(torch.mm, left[0], right[1], lanes=each) for each in (lanes, 4)]
    assert torch.equal(*widths)


@given(st.sampled_from([3, 16, 37]), st.sampled_from([4, 8, 16]))
def test_layer_norm_and_its_gradient(width, lanes):
    def normalised(x, gain, shift):
        return F.layer_norm(x, [width], gain, shift)

    tensors = 3 * normal(2, 5, width) + 10, normal(width), normal(width, seed=1)
    for function in (normalised, gradient(normalised)):
        agrees(function, *tensors, lanes=lanes, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: F.softplus(10 * x, 2) * x.tanh() + y.sigmoid() * x.sigmoid().relu(),
        lambda x, y: x[1:, 2].clamp(-0.5, 0.5).lerp(y[1:, 0], 0.3),
        lambda x, y: torch.addcmul(y, x, x, value=0.5).amin(0),
        *(lambda x, y, r=r: F.mse_loss(x, y, reduction=r) for r in ("none", "mean", "sum")),
        *(lambda x, y, r=r: F.huber_loss(x, y, r, 0.7) for r in ("none", "mean", "sum")),
    ],
)
def test_losses_and_gradients(function):
    for each in (function, gradient(function)):
        agrees(each, normal(4, 19), normal(4, 19, seed=1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.take(i - 3),
        lambda x, i: x.index_select(0, i.flatten()),
        lambda x, i: x.index_select(1, i[0]),
        lambda x, i: x[:, i],
        lambda x, i: x.gather(1, i),
        lambda x, i: x.mT.gather(0, i),
    ],
)
def test_lookups(function, dtype):
    agrees(function, (3 * normal(7, 21)).long().to(dtype), torch.tensor([[6, 0, 2], [2, 5, 1]]))


def test_an_index_out_of_range_is_an_error_and_no_stray_read():
    with pytest.raises(IndexError):
        executed(torch.take, normal(5), torch.tensor([0, 2**40]))


def test_large_integers_stay_exact():
    agrees(lambda x: (x + 1) % (2**40 + 1) * 3, torch.arange(20) + 2**55, rtol=0, atol=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (2 * x).softmax(-1) + 1,
        lambda x: (x.double() / 3).float() + 1,
        lambda x: (9 * x).div(2, rounding_mode="floor"),
        lambda x: (9 * x) % 2,
        lambda x: torch.addmm(x, x, x, beta=0.5),
        lambda x: x.norm(p=1, dim=0),
        lambda x: (9 * x).long() & 5,
        lambda x: x**3,
        lambda x: (x + 1).addmm_(x, x),
        lambda x: (9 * x).sum(0, dtype=torch.int64),
        lambda x: (9 * x).cumsum(0, dtype=torch.int64),
        lambda x: x[0, 0].double() * 0 + 2**24 + 1 > x[0, 0].double() * 0 + 2**24,
    ],
)
def test_what_the_executor_lacks_is_left_to_torch(function):
    agrees(function, normal(6, 6), whole=False)


def test_other_threads_run_while_a_program_does():
    x, ticks, is_over = normal(500, 500), [], threading.Event()
    trace = KernelTrace(lambda: {"x": x @ x @ x @ x @ x @ x @ x @ x @ x})
    trace._record(compiler())
    (program,) = trace.kernels

    def tick():
        while not is_over.wait(1e-4):
            ticks.append(1)

    (thread := threading.Thread(target=tick)).start()
    gains = []
    for _ in range(20):
        before = len(ticks)
        program()
        gains.append(len(ticks) - before)
    is_over.set()
    thread.join()
    assert max(gains) > 3


def test_a_routine_is_compiled_once_for_all_shapes_and_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("HRL_CACHE", str(tmp_path))

    def doubled(size):
        x, trace = torch.ones(size, size), KernelTrace(lambda: {"x": 2 * (x @ x)})
        trace._record(jit.Compiler(jit.host()))
        return trace()["x"][0, 0]

    assert doubled(9) == 18
    monkeypatch.setattr(routines, "Matrix", None)  # so that writing a routine would fail
    assert doubled(70) == 140


def test_a_damaged_routine_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HRL_CACHE", str(tmp_path))
    jit.Compiler(jit.host())
    (file,) = tmp_path.rglob("*.bin")
    file.write_bytes(file.read_bytes()[:100])
    assert kernel_traces._descends(jit.Compiler(jit.host()))


def test_an_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HRL_CACHE", str(tmp_path / "file"))
    assert kernel_traces._descends(jit.Compiler(jit.host()))
