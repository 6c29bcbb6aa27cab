"""The routines that instructions call. Each works on matrices of any size.

An instruction is a row of integers: the numbers of rows and of columns, any further numbers that
the routine takes, and then for each operand its address and its two strides, in bytes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hrl.runtime.executor.formulas import FORMULAS
from hrl.runtime.executor.vectors import BYTE, DOUBLE, FLOAT, INT, Code, Value, minimum, sqrt, where

TYPES = {"float32": FLOAT, "float64": DOUBLE, "int64": INT, "bool": BYTE}
TILE_ROWS = 6  # of a product's result that are held in registers
BLOCK = 8  # the side of the squares that `transpose` turns


class Form(NamedTuple):
    """What a routine must know of an operand in advance."""

    dtype: str
    repeats: bool = False  # it has one entry for a whole row


FLOATS = Form("float32")


class Matrix:
    """The next operand of the instruction. With several `lanes`, its rows are contiguous."""

    def __init__(self, code: Code, form: Form, lanes: int) -> None:
        self._address, self._row_stride, self._column_stride = code.words(3)
        self._kind, self._repeats, self._lanes = TYPES[form.dtype], form.repeats, lanes
        if lanes > 1:
            self._column_stride = self._address.like({"bool": 1, "float32": 4}.get(form.dtype, 8))

    def address(self, row: Any, column: Any) -> Value:
        start = self._address + self._row_stride * row
        return start if self._repeats else start + self._column_stride * column

    def load(self, row: Any, column: Any, mask: Value | None = None, offset: Any = 0) -> Value:
        address = self.address(row, column) + offset
        if self._repeats:
            return address.load(self._kind).spread(self._lanes)
        return address.load(self._kind, self._lanes, mask)

    def store(self, row: Any, column: Any, value: Value, mask: Value | None = None) -> None:
        self.address(row, column).store(value.to(self._kind), mask)


def run(code: Code) -> None:
    """Call the instructions of a program: their count, and pairs of a routine and its argument."""
    (count,) = code.words(1)

    def call(number: Value) -> None:
        pair = code.instruction + 8 + 16 * number
        code.call_routine(pair.load(INT), (pair + 8).load(INT))

    code.loop(0, count, 1, call)


def elementwise(
    code: Code, lanes: int, name: str, dtype: str, count: int, forms: Sequence[Form | None]
) -> None:
    """A formula, computed in `dtype`. The first `count` operands take its results."""
    rows, columns = code.words(2)
    operands: list[Any] = [form and Matrix(code, form, lanes) for form in forms]

    def of_row(row: Value) -> None:
        fixed = {
            place: operands[place].load(row, 0)
            for place, form in enumerate(forms)
            if form and form.repeats
        }

        def of_entries(column: Value, mask: Value | None) -> None:
            values = [
                x and (fixed[i] if i in fixed else x.load(row, column, mask)).to(TYPES[dtype])
                for i, x in enumerate(operands)
                if i >= count
            ]
            results = FORMULAS[name](*values)
            for out, result in zip(operands, results if count > 1 else [results], strict=False):
                out.store(row, column, result, mask)

        code.along(columns, lanes, of_entries)

    code.loop(0, rows, 1, of_row)


def gather(code: Code, lanes: int, forms: Sequence[Form]) -> None:
    """out = source[index], where the index moves along an axis of that `size` and `stride`.

    An index out of range reads entry 0, and sets the flag at `fault`.
    """
    rows, columns, size, stride, fault = code.words(5)
    out, index, source = (Matrix(code, form, lanes) for form in forms)

    def of_row(row: Value) -> None:
        def of_entries(column: Value, mask: Value | None) -> None:
            place = index.load(row, column).first()
            place = where(place < 0, place + size, place)
            is_outside = (place < 0) | (place >= size)
            with code.builder.if_then(is_outside.ir, likely=False):
                fault.store(fault.like(1))
            offset = where(is_outside, 0, place) * stride
            out.store(row, column, source.load(row, column, mask, offset), mask)

        code.along(columns, lanes, of_entries)

    code.loop(0, rows, 1, of_row)


def product(code: Code, lanes: int, width: int) -> None:
    """out = left right, a tile of `TILE_ROWS` rows and `width` vectors at a time.

    Each entry is summed in the order of the inner axis, so the tiles' size changes no bit.
    """
    rows, columns, depth = code.words(3)
    out, left, right = (Matrix(code, FLOATS, each) for each in (lanes, 1, lanes))

    def panel(column: Value, vectors: int, mask: Value | None) -> None:
        starts = [column + lanes * vector for vector in range(vectors)]

        def tile(top: Value) -> None:
            own = [minimum(top + row, rows - 1) for row in range(TILE_ROWS)]  # the last may repeat

            def add(k: Value, *sums: Value) -> list[Value]:
                seconds, totals = [right.load(k, start, mask) for start in starts], iter(sums)
                firsts = (left.load(row, k).first().spread(lanes) for row in own)
                return [a.intrinsic("fma", b, next(totals)) for a in firsts for b in seconds]

            zeros = [code.constant(0, FLOAT, lanes)] * (TILE_ROWS * vectors)
            sums = iter(code.loop(0, depth, 1, add, *zeros))
            for row in own:
                for start in starts:
                    out.store(row, start, next(sums), mask)

        code.loop(0, rows, TILE_ROWS, tile)

    whole = columns & -(lanes * width)
    code.loop(0, whole, lanes * width, lambda column: panel(column, width, None))
    code.loop(whole, columns, lanes, lambda at: panel(at, 1, code.first_lanes(columns - at, lanes)))


def transpose(code: Code) -> None:
    """out = source^T, where both sides are multiples of `BLOCK`."""
    rows, columns = code.words(2)
    out, source = (Matrix(code, FLOATS, BLOCK) for _ in range(2))
    half = BLOCK // 2
    zips = [[i + side for i in range(at, at + half) for side in (0, BLOCK)] for at in (0, half)]

    def turn(row: Value, column: Value) -> None:
        lines = [source.load(column + line, row) for line in range(BLOCK)]
        for _ in range(BLOCK.bit_length() - 1):  # perfect shuffles
            lines = [lines[i].shuffled(lines[i + half], o) for i in range(half) for o in zips]
        for line, values in enumerate(lines):
            out.store(row + line, column, values)

    code.loop(0, rows, BLOCK, lambda row: code.loop(0, columns, BLOCK, lambda at: turn(row, at)))


def _row_means(code: Code, columns: Value, lanes: int, count: int, terms: Any) -> list[Value]:
    """The means along a row of the `count` values that `terms(column, mask)` gives."""

    def add(column: Value, mask: Value | None, *sums: Value) -> list[Value]:
        pairs = zip(sums, terms(column, mask), strict=True)
        return [total + (x if mask is None else where(mask, x, 0)) for total, x in pairs]

    sums = code.along(columns, lanes, add, *[code.constant(0, FLOAT, lanes)] * count)
    share = (1 / columns.to(FLOAT)).spread(lanes)
    return [total.total() * share for total in sums]


def layer_norm(code: Code, lanes: int) -> None:
    """Normalise each row, and keep its mean and the inverse of its standard deviation."""
    rows, columns = code.words(2)
    out, x, gain, shift = (Matrix(code, FLOATS, lanes) for _ in range(4))
    means, scales, epsilon = (Matrix(code, FLOATS._replace(repeats=True), lanes) for _ in range(3))

    def of_row(row: Value) -> None:
        def squares(*at: Any) -> list[Value]:
            return [(centred := x.load(row, *at) - mean) * centred]

        (mean,) = _row_means(code, columns, lanes, 1, lambda *at: [x.load(row, *at)])
        scale = 1 / sqrt(_row_means(code, columns, lanes, 1, squares)[0] + epsilon.load(row, 0))
        means.store(row, 0, mean.first())
        scales.store(row, 0, scale.first())

        def write(column: Value, mask: Value | None) -> None:
            own, a, b = (each.load(row, column, mask) for each in (x, gain, shift))
            out.store(row, column, (own - mean) * scale * a + b, mask)

        code.along(columns, lanes, write)

    code.loop(0, rows, 1, of_row)


def layer_norm_backward(code: Code, lanes: int) -> None:
    """The gradient of the inputs: scale (g - mean(g) - y mean(g y)), for the normalised y."""
    rows, columns = code.words(2)
    out, gradient, x, gain = (Matrix(code, FLOATS, lanes) for _ in range(4))
    means, scales = (Matrix(code, FLOATS._replace(repeats=True), lanes) for _ in range(2))

    def of_row(row: Value) -> None:
        mean, scale = means.load(row, 0), scales.load(row, 0)

        def read(*at: Any) -> tuple[Value, Value]:
            return gradient.load(row, *at) * gain.load(row, *at), (x.load(row, *at) - mean) * scale

        def terms(*at: Any) -> list[Value]:
            g, y = read(*at)
            return [g, g * y]

        mean_g, mean_gy = _row_means(code, columns, lanes, 2, terms)

        def write(column: Value, mask: Value | None) -> None:
            g, y = read(column, mask)
            out.store(row, column, scale * (g - mean_g - y * mean_gy), mask)

        code.along(columns, lanes, write)

    code.loop(0, rows, 1, of_row)
