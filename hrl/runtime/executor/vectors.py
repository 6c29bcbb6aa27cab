"""Arithmetic, loops and memory access on SIMD vectors, which write LLVM's code as they are used."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

FLOAT, DOUBLE, POINTER = ir.FloatType(), ir.DoubleType(), ir.PointerType()
BIT, BYTE, INT32, INT = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)
_NAMES = {FLOAT: "f32", DOUBLE: "f64", BYTE: "i8", INT32: "i32", INT: "i64"}


def _operator(of_floats: str, of_integers: str, swapped: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        name = of_floats if self.is_float else of_integers
        pair = self.ir, self.like(other).ir
        return self.new(getattr(self.code.builder, name)(*pair[:: -1 if swapped else 1]))

    return apply


def _comparison(symbol: str) -> Callable[..., Any]:
    def apply(self: "Value", other: Any) -> "Value":
        builder = self.code.builder
        of_floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = of_floats if self.is_float else builder.icmp_signed
        return self.new(compare(symbol, self.ir, self.like(other).ir))

    return apply


class Value:
    """A number, or a vector of them. Python's numbers take the type of the other operand."""

    def __init__(self, code: "Code", value: Any) -> None:
        self.code, self.ir = code, value
        self.lanes: int = getattr(value.type, "count", 0)  # 0 for a number
        self.kind = getattr(value.type, "element", value.type)
        self.is_float = self.kind in (FLOAT, DOUBLE)

    def new(self, value: Any) -> "Value":
        return Value(self.code, value)

    def like(self, other: Any) -> "Value":
        return (
            other if isinstance(other, Value) else self.code.constant(other, self.kind, self.lanes)
        )

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv"), _operator("fdiv", "sdiv", swapped=True)
    __mod__, __and__, __or__ = _operator("", "srem"), _operator("", "and_"), _operator("", "or_")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __neg__(self) -> "Value":
        return self * -1

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.is_float else maximum(self, -self)

    def intrinsic(self, name: str, *others: Any) -> "Value":
        """One of LLVM's functions whose arguments and result all have this type."""
        values = [self.ir, *(self.like(other).ir for other in others)]
        return self.code.call(f"llvm.{name}.{_suffix(self.ir.type)}", self.ir.type, values)

    def to(self, kind: Any) -> "Value":
        """Convert to another type. A `BYTE` is a boolean."""
        builder, wanted = self.code.builder, _type(kind, self.lanes)
        if kind == self.kind:
            return self
        if kind == BYTE and self.kind != BIT:
            return (self != 0).to(BYTE)
        if self.kind in (BIT, BYTE):
            return self.new((builder.uitofp if kind == FLOAT else builder.zext)(self.ir, wanted))
        if not self.is_float:
            return self.new((builder.sitofp if kind == FLOAT else builder.trunc)(self.ir, wanted))
        return self.new((builder.fptrunc if kind == FLOAT else builder.fptosi)(self.ir, wanted))

    def bits_as(self, kind: Any) -> "Value":
        return self.new(self.code.builder.bitcast(self.ir, _type(kind, self.lanes)))

    def shuffled(self, other: "Value", order: Sequence[int]) -> "Value":
        """Those lanes of the two vectors, end to end."""
        mask = ir.Constant(_type(INT32, len(order)), list(order))
        return self.new(self.code.builder.shuffle_vector(self.ir, other.ir, mask))

    def spread(self, lanes: int) -> "Value":
        """A number in every lane of a vector."""
        empty = ir.Constant(_type(self.kind, 1), None)
        one = self.new(self.code.builder.insert_element(empty, self.ir, INT32(0)))
        return one.shuffled(one, [0] * lanes)

    def first(self) -> "Value":
        return self.new(self.code.builder.extract_element(self.ir, INT32(0)))

    def total(self) -> "Value":
        """The sum of the lanes, in every lane."""
        total = self
        for bit in range(self.lanes.bit_length() - 1):
            total += total.shuffled(total, [lane ^ (1 << bit) for lane in range(self.lanes)])
        return total

    def _pointer(self) -> Any:
        return self.code.builder.inttoptr(self.ir, POINTER)

    def load(self, kind: Any, lanes: int = 0, mask: "Value | None" = None) -> "Value":
        """What lies at this address. Lanes outside the `mask` are not read, and are 0."""
        wanted = _type(kind, lanes)
        if mask is None:
            return self.new(self.code.builder.load(self._pointer(), align=1, typ=wanted))
        values = [self._pointer(), INT32(1), mask.ir, ir.Constant(wanted, None)]
        return self.code.call(f"llvm.masked.load.{_suffix(wanted)}.p0", wanted, values)

    def store(self, value: "Value", mask: "Value | None" = None) -> None:
        """Write to this address."""
        if mask is None:
            self.code.builder.store(value.ir, self._pointer(), align=1)
        else:
            name = f"llvm.masked.store.{_suffix(value.ir.type)}.p0"
            self.code.call(name, ir.VoidType(), [value.ir, self._pointer(), INT32(1), mask.ir])


def _type(kind: Any, lanes: int) -> Any:
    return ir.VectorType(kind, lanes) if lanes else kind


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{_NAMES[vector.element]}"


class Code:
    """A function that is being written. Its one argument is the address of an instruction."""

    def __init__(self, name: str) -> None:
        self.module = ir.Module()
        self._type = ir.FunctionType(ir.VoidType(), [INT])
        self._function = ir.Function(self.module, self._type, name)
        self.builder = ir.IRBuilder(self._function.append_basic_block())
        self.instruction, self._read = Value(self, self._function.args[0]), 0

    def words(self, count: int) -> list[Value]:
        """The next `count` integers of the instruction."""
        first, self._read = self._read, self._read + count
        return [(self.instruction + 8 * place).load(INT) for place in range(first, self._read)]

    def constant(self, number: Any, kind: Any, lanes: int = 0) -> Value:
        """A number, the same in every lane, or a list with one for each."""
        numbers = [number] * lanes if lanes and not isinstance(number, list) else number
        return Value(self, ir.Constant(_type(kind, lanes), numbers))

    def call(self, name: str, result: Any, values: Sequence[Any]) -> Value:
        signature = ir.FunctionType(result, [value.type for value in values])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return Value(self, self.builder.call(function, values))

    def call_routine(self, address: Value, instruction: Value) -> None:
        routine = self.builder.inttoptr(address.ir, self._type.as_pointer())
        self.builder.call(routine, [instruction.ir])

    def loop(
        self, start: Any, stop: Value, step: int, body: Callable[..., Any], *state: Value
    ) -> Any:
        """`state = body(i, *state)` for each i in `range(start, stop, step)`. Returns the state."""
        builder, before = self.builder, self.builder.block
        head, inside, after = (self._function.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        first = stop.like(start), *state
        now = [Value(self, builder.phi(value.ir.type)) for value in first]
        builder.cbranch((now[0] < stop).ir, inside, after)
        builder.position_at_end(inside)
        following = now[0] + step, *(body(*now) or ())
        for phi, initial, later in zip(now, first, following, strict=True):
            phi.ir.add_incoming(initial.ir, before)
            phi.ir.add_incoming(later.ir, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        return now[1:]

    def along(self, count: Value, lanes: int, body: Callable[..., Any], *state: Value) -> Any:
        """A `loop` over `count` entries, a vector at a time, whose `body` also gets a mask."""
        whole = count & -lanes
        state = self.loop(0, whole, lanes, lambda i, *rest: body(i, None, *rest), *state)
        if lanes == 1:
            return state
        mask = self.first_lanes(count - whole, lanes)
        return self.loop(whole, count, lanes, lambda i, *rest: body(i, mask, *rest), *state)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """The mask of the first `count` lanes."""
        return self.constant(list(range(lanes)), INT32, lanes) < count.to(INT32).spread(lanes)

    def text(self) -> str:
        """End the function, and give its module."""
        self.builder.ret_void()
        return str(self.module)


def where(condition: Value, first: Any, second: Any) -> Value:
    known = first if isinstance(first, Value) else second
    chosen = condition.code.builder.select(
        condition.ir, *(known.like(x).ir for x in (first, second))
    )
    return known.new(chosen)


def minimum(a: Value, b: Any) -> Value:
    """As in torch, a NaN wins."""
    return where((a < b) | (a != a), a, b)


def maximum(a: Value, b: Any) -> Value:
    return where((a > b) | (a != a), a, b)


def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The sum of c_i x^i, by Horner's rule."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("fma", x, coefficient)
    return total


_ROUNDER = 1.5 * 2**23  # adding it rounds to a whole number, which then stands in the last bits
_LN2_HIGH = 0.693359375  # has so few bits that its multiples are exact


def _split_exponent(x: Value) -> tuple[Value, Value]:
    """The integer n and the small p for which exp(x) = 2^n (1 + p)."""
    shifted = x * math.log2(math.e) + _ROUNDER
    n = shifted - _ROUNDER
    r = x - n * _LN2_HIGH - n * (math.log(2) - _LN2_HIGH)
    series = r * _polynomial(r, [1 / math.factorial(k) for k in range(1, 8)])
    return shifted.bits_as(INT32) - x.like(_ROUNDER).bits_as(INT32), series


def _power_of_2(n: Value) -> Value:
    return ((n + 127) << 23).bits_as(FLOAT)


def exp(x: Value) -> Value:
    n, p = _split_exponent(minimum(maximum(x, -105.0), 89.0))
    return (1 + p) * _power_of_2(n >> 1) * _power_of_2(n - (n >> 1))  # so it can over- or underflow


def expm1(x: Value) -> Value:
    """exp(x) - 1 for x <= 0, without the cancellation near 0."""
    n, p = _split_exponent(maximum(x, -80.0))
    return _power_of_2(n) * p + (_power_of_2(n) - 1)


def tanh(x: Value) -> Value:
    e = expm1(-2 * abs(x))
    return (e / (e + 2)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    """With x = 2^n m, log m is 2 atanh((m - 1) / (m + 1)), whose series converges quickly."""
    is_tiny = x < 2.0**-100
    bits = where(is_tiny, x * 2.0**32, x).bits_as(INT32)
    n = (bits - x.like(0.5**0.5).bits_as(INT32)) >> 23
    m = (bits - (n << 23)).bits_as(FLOAT)
    s = (m - 1) / (m + 1)
    exponent = n.to(FLOAT) - where(is_tiny, x.like(32), 0)
    result = exponent * math.log(2) + s * _polynomial(s * s, [2 / k for k in range(1, 10, 2)])
    beyond = where(x == 0, -math.inf, where(x > 0, x, math.nan))
    return where((x > 0) & (x < math.inf), result, beyond)


def log1p(x: Value) -> Value:
    """The factor makes up for the rounding of 1 + x."""
    u = 1 + x
    return where((u == 1) | (u == math.inf), x, log(u) * (x / (u - 1)))
