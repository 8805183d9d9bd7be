"""Arithmetic on sixteen points at once, for compiled loops that numba would not vectorise by itself.

A `Lanes` value holds one number, or one vector, for each of sixteen points. LLVM maps it to whatever SIMD registers
the processor has. Coordinates are a tuple of float32 arrays, one for each axis, so that a loop is written once and
compiled for two or three dimensions. Nothing here checks bounds: arrays are contiguous, and padded to whole blocks.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Axes = tuple[np.ndarray, ...]
WIDTH = 16
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


class Lanes(types.Type):
    def __init__(self, axes: int) -> None:
        self.axes = axes
        super().__init__(f"Lanes({axes})")


@register_model(Lanes)
class _Registers(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_FLOATS, lanes.axes))


def _axes(kind: Any) -> int:
    return kind.axes if isinstance(kind, Lanes) else len(kind) if isinstance(kind, types.UniTuple) else 1


def _pointers(context: Any, builder: Any, kind: Any, value: Any, place: Any) -> list[Any]:
    """To element `place` of an array, or of each array in a tuple."""
    several = isinstance(kind, types.UniTuple)
    array = context.make_array(kind.dtype if several else kind)
    values = cgutils.unpack_tuple(builder, value) if several else [value]
    return [builder.gep(array(context, builder, each).data, [place]) for each in values]


def _vector(builder: Any, numbers: list[Any]) -> Any:
    vector = _FLOATS(ir.Undefined)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _vectors(context: Any, builder: Any, kind: Any, value: Any, axes: int) -> list[Any]:
    """One for each axis. A plain number stands for every lane, and a single axis for every axis."""
    if not isinstance(kind, Lanes):
        return [_vector(builder, [context.cast(builder, value, kind, types.float32)] * WIDTH)] * axes
    return cgutils.unpack_tuple(builder, value, kind.axes) * (axes // kind.axes)


@intrinsic
def load(_: Any, arrays: Any, start: Any) -> Any:
    """The sixteen elements from `start` on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        blocks = (builder.bitcast(each, _FLOATS.as_pointer()) for each in _pointers(context, builder, arrays, *values))
        return cgutils.pack_array(builder, [builder.load(block, align=4) for block in blocks])

    return Lanes(_axes(arrays))(arrays, types.intp), emit


@intrinsic
def store(_: Any, arrays: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        vectors = _vectors(context, builder, lanes, values[2], _axes(arrays))
        for pointer, vector in zip(_pointers(context, builder, arrays, *values[:2]), vectors, strict=True):
            builder.store(vector, builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)

    return types.void(arrays, types.intp, lanes), emit


@intrinsic
def repeat(_: Any, arrays: Any, place: Any) -> Any:
    """One element, in every lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        numbers = map(builder.load, _pointers(context, builder, arrays, *values))
        return cgutils.pack_array(builder, [_vector(builder, [number] * WIDTH) for number in numbers])

    return Lanes(_axes(arrays))(arrays, types.intp), emit


@intrinsic
def gather(_: Any, arrays: Any, places: Any, start: Any) -> Any:
    """The elements at `places[start : start + 16]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (first,) = _pointers(context, builder, places, *values[1:])
        chosen = [builder.load(builder.gep(first, [cgutils.intp_t(lane)])) for lane in range(WIDTH)]
        by_lane = [_pointers(context, builder, arrays, values[0], builder.zext(i, cgutils.intp_t)) for i in chosen]
        by_axis = zip(*by_lane, strict=True)
        return cgutils.pack_array(builder, [_vector(builder, list(map(builder.load, axis))) for axis in by_axis])

    return Lanes(_axes(arrays))(arrays, places, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Start to bring an element into the cache. It need not exist."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_pointers(context, builder, array, *values)[0], cgutils.voidptr_t)
        arguments = [address, *map(ir.IntType(32), (0, 3, 1))]  # to read, to keep, and as data
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(array, types.intp), emit


@intrinsic
def squared_length(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        total, *others = (builder.fmul(axis, axis) for axis in cgutils.unpack_tuple(builder, values[0], lanes.axes))
        for square in others:
            total = builder.fadd(total, square)
        return cgutils.pack_array(builder, [total])

    return Lanes(1)(lanes), emit


def _lane_by_lane(instruction: Callable[..., Any]) -> Any:
    """The function of two values, of which one may be a plain number, that is `instruction(builder, left, right)`."""

    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        axes = max(_axes(left), _axes(right))

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            sides = (_vectors(context, builder, *each, axes) for each in zip((left, right), values, strict=True))
            return cgutils.pack_array(builder, [instruction(builder, *pair) for pair in zip(*sides, strict=True)])

        return Lanes(axes)(left, right), emit

    return function


def _operator(instruction: Callable[..., Any], *symbols: Callable[..., Any]) -> None:
    function = _lane_by_lane(instruction)

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: function(left, right)
        return None

    for symbol in symbols:
        overload(symbol, jit_options={"fastmath": True}, strict=False)(choose)  # a lambda has no annotations


def _rough_power(builder: Any, base: Any, exponent: Any) -> Any:
    """Within 1.5% up to the square, for a positive base. A float's bits, as an integer, are nearly its logarithm."""

    def bulge(logarithm: Any) -> Any:
        """How far log2(1 + f) lies above f, for the fractional part f."""
        share = builder.fsub(logarithm, builder.sitofp(builder.fptosi(logarithm, _INTEGERS), _FLOATS))
        return builder.fmul(builder.fmul(share, _FLOATS(0.344)), builder.fsub(_FLOATS(1.0), share))

    biased = builder.fmul(builder.sitofp(builder.bitcast(base, _INTEGERS), _FLOATS), _FLOATS(2.0**-23))
    logarithm = builder.fsub(builder.fadd(biased, bulge(biased)), _FLOATS(127.0))
    biased = builder.fadd(builder.fmul(logarithm, exponent), _FLOATS(127.0))
    bits = builder.fmul(builder.fsub(biased, bulge(biased)), _FLOATS(2.0**23))
    return builder.bitcast(builder.fptosi(bits, _INTEGERS), _FLOATS)


_operator(ir.IRBuilder.fadd, operator.add, operator.iadd)
_operator(ir.IRBuilder.fsub, operator.sub, operator.isub)
_operator(ir.IRBuilder.fmul, operator.mul, operator.imul)
_operator(ir.IRBuilder.fdiv, operator.truediv)
rough_power = _lane_by_lane(_rough_power)
