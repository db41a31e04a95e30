"""Matrix products within one float32 array. A tile of the result stays in vector registers while it is summed.

The tiles are written on LLVM's vector types, which it maps to whatever registers the processor has. Each sum runs in
the same order whatever the tile's size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from outrider.core import processor
from outrider.native.jit import inner

LANES = 16
"""Every row that is read or written as vectors is padded to a multiple of this."""
_VECTORS = 4 if processor.has("avx512f") else 1
"""Across a tile. Only AVX-512 has the registers for four rows of four."""
_WIDE = _VECTORS * LANES
_LONG = 4 * LANES
"""Across a tile of one row. With fewer sums under way, each would wait for its last step."""
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MEMORY = types.float32[::1]
_INDICES = types.int32[:, ::1]
_MATRIX = types.UniTuple(types.int64, 3)

Matrix = tuple[int, int, int]
"""Where it begins in the memory, and the distances between its rows and between its columns."""


class _Writer:
    """Emits reads and writes of the memory."""

    def __init__(self, context: Any, builder: Any, memory: Any) -> None:
        self.builder = builder
        self._data = context.make_array(_MEMORY)(context, builder, memory).data

    def place(self, matrix: Any, row: Any, column: Any) -> Any:
        builder = self.builder
        start, down, across = cgutils.unpack_tuple(builder, matrix)
        row, column = (start.type(index) if isinstance(index, int) else index for index in (row, column))
        offset = builder.add(builder.mul(row, down), builder.mul(column, across))
        return builder.gep(self._data, [builder.add(start, offset)])

    def load(self, matrix: Any, row: Any, vector: int) -> Any:
        return self.builder.load(self._vector(matrix, row, vector), align=4)

    def store(self, value: Any, matrix: Any, row: Any, vector: int) -> None:
        self.builder.store(value, self._vector(matrix, row, vector), align=4)

    def spread(self, matrix: Any, row: Any, column: Any) -> Any:
        """One number in every lane."""
        builder = self.builder
        lane = ir.IntType(32)
        first = builder.insert_element(_VECTOR(None), builder.load(self.place(matrix, row, column)), lane(0))
        return builder.shuffle_vector(first, _VECTOR(None), ir.VectorType(lane, LANES)(None))

    def _vector(self, matrix: Any, row: Any, vector: int) -> Any:
        return self.builder.gep(self.builder.bitcast(self.place(matrix, row, 0), _VECTOR.as_pointer()), [_int(vector)])


def _int(number: int) -> Any:
    return ir.IntType(64)(number)


def _tile(rows: int, vectors: int) -> Callable:
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory, out, start, left, right, depth = arguments
        writer = _Writer(context, builder, memory)
        function_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.v{LANES}f32")
        sums = {cell: cgutils.alloca_once_value(builder, writer.load(start, *cell)) for cell in cells}
        with cgutils.for_range(builder, depth) as loop:
            across = [writer.load(right, loop.index, vector) for vector in range(vectors)]
            down = [writer.spread(left, row, loop.index) for row in range(rows)]
            for (row, vector), total in sums.items():
                builder.store(builder.call(multiply_add, [down[row], across[vector], builder.load(total)]), total)
        for cell, total in sums.items():
            writer.store(builder.load(total), out, *cell)

    @intrinsic
    def tile(context: Any, memory: Any, out: Any, start: Any, left: Any, right: Any, depth: Any) -> Any:
        return types.none(_MEMORY, _MATRIX, _MATRIX, _MATRIX, _MATRIX, types.int64), emit

    return tile


def _lookup(vectors: int, is_gradient: bool) -> Callable:
    """Adds the rows of a table that one row of `hot` names to a row of `held`; or, for the gradient, the reverse."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory, held, table, hot, row = arguments
        writer = _Writer(context, builder, memory)
        indices = context.make_array(_INDICES)(context, builder, hot)
        count = cgutils.unpack_tuple(builder, indices.shape)[1]
        sums = [cgutils.alloca_once_value(builder, writer.load(held, row, vector)) for vector in range(vectors)]
        with cgutils.for_range(builder, count) as loop:
            place = builder.gep(indices.data, [builder.add(builder.mul(row, count), loop.index)])
            index = builder.sext(builder.load(place), count.type)
            for vector, total in enumerate(sums):
                added = builder.fadd(builder.load(total), writer.load(table, index, vector))
                if is_gradient:
                    writer.store(added, table, index, vector)
                else:
                    builder.store(added, total)
        for vector, total in enumerate(sums):
            writer.store(builder.load(total), held, row, vector)

    @intrinsic
    def lookup(context: Any, memory: Any, held: Any, table: Any, hot: Any, row: Any) -> Any:
        return types.none(_MEMORY, _MATRIX, _MATRIX, _INDICES, types.int64), emit

    return lookup


_four_wide, _four_narrow, _one_wide, _one_narrow = _tile(4, _VECTORS), _tile(4, 1), _tile(1, 4), _tile(1, 1)
_gather_wide, _gather_narrow, _scatter_wide, _scatter_narrow = (
    _lookup(vectors, is_gradient) for is_gradient in (False, True) for vectors in (_VECTORS, 1)
)


@inner
def matrix(start: int, down: int, across: int) -> Matrix:
    return np.int64(start), np.int64(down), np.int64(across)  # type: ignore[return-value]


@inner
def _at(whole: Matrix, row: int, column: int) -> Matrix:
    return whole[0] + row * whole[1] + column * whole[2], whole[1], whole[2]


@inner
def multiply(
    memory: np.ndarray, out: Matrix, start: Matrix, left: Matrix, right: Matrix, rows: int, width: int, depth: int
) -> None:
    """out = start + left @ right, which is [rows, width]. Only `left` may have its columns apart."""
    zero = np.int64(0)
    tall = rows - rows % 4
    column = zero
    while column < width:
        is_wide = column + _WIDE <= width
        part = _at(right, zero, column)
        for row in range(0, tall, 4):
            arguments = memory, _at(out, row, column), _at(start, row, column), _at(left, row, zero), part, depth
            if is_wide:
                _four_wide(*arguments)
            else:
                _four_narrow(*arguments)
        column += _WIDE if is_wide else LANES
    for row in range(tall, rows):
        column = zero
        while column < width:
            is_long = column + _LONG <= width
            part = _at(right, zero, column)
            arguments = memory, _at(out, row, column), _at(start, row, column), _at(left, row, zero), part, depth
            if is_long:
                _one_wide(*arguments)
            else:
                _one_narrow(*arguments)
            column += _LONG if is_long else LANES


@inner
def look_up(
    memory: np.ndarray, held: Matrix, table: Matrix, hot: np.ndarray, rows: int, width: int, is_gradient: bool
) -> None:
    """held += one_hots @ table; or table += one_hots.T @ held. `hot` [rows, places] says where the ones are."""
    zero = np.int64(0)
    column = zero
    while column < width:
        is_wide = column + _WIDE <= width
        for row in range(rows):
            arguments = memory, _at(held, zero, column), _at(table, zero, column), hot, row
            if is_gradient and is_wide:
                _scatter_wide(*arguments)
            elif is_gradient:
                _scatter_narrow(*arguments)
            elif is_wide:
                _gather_wide(*arguments)
            else:
                _gather_narrow(*arguments)
        column += _WIDE if is_wide else LANES
