"""Explicit SIMD for numba: a value that holds `LANES` floats.

LLVM will not vectorize an arg-max or `exp`, and keeps no accumulators in registers across a
gathered loop. It does split these vectors over whatever registers the processor has. Arithmetic
operators work on them, and broadcast a scalar operand.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

# Four AVX2 registers of float32: enough independent work to hide latency, without spilling.
LANES = 32

_CHOSEN_FEATURES = vars(config)["CPU_FEATURES"]  # by NUMBA_CPU_FEATURES

# Whether the registers hold sixteen such vectors, as with AVX-512.
MANY_REGISTERS = "+avx512f" in (
    get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
)

# Callers leave out the first parameter of what this decorates, which mypy cannot follow.
intrinsic: Any = extending.intrinsic

# The least exponent in float32. It keeps results, and their products, clear of slow subnormals.
_FLOOR = -60.0

_FUSE = ("contract",)
_INDEX = ir.IntType(32)


def padded(count: int) -> int:
    """The length of an array that holds `count` values in whole vectors."""
    return -(-count // LANES) * LANES


class Lanes(types.Type):
    def __init__(self, dtype: types.Float, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _common(*operands: Any) -> Lanes | None:
    return next((operand for operand in operands if isinstance(operand, Lanes)), None)


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, kind, lanes.dtype), _INDEX(0)
    )
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(_INDEX, lanes.count), None)
    )


def lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator that calls `emit(builder, *vectors)` on broadcast operands."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(
            builder, *(_broadcast(context, builder, *p, signature.return_type) for p in pairs)
        )

    return generate


def _define_operator(function: Any, instruction: str) -> None:
    class Template(AbstractTemplate):
        def generic(self, operands: Any, _: Any) -> Any:
            return (lanes := _common(*operands)) and lanes(*operands)

    infer_global(function)(Template)
    generate = lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(generate)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _bits(vector: Any) -> int:
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def _call(builder: Any, name: str, result: Any, vector: Any) -> Any:
    full_name = f"llvm.{name}.v{LANES}f{_bits(vector)}"
    kind = ir.FunctionType(result, [vector.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [vector])


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    index = context.cast(builder, values[1], index_kind, types.intp)
    return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())


def _loading(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = context.get_value_type(signature.return_type)
    return builder.load(_address(context, builder, signature, values, vector), align=4)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector at a flat, unchecked `index` of a contiguous array."""
    return (Lanes(array.dtype)(array, index), _loading) if array.layout == "C" else None


@intrinsic
def load_few(_: Any, array: Any, index: Any, width: Any) -> Any:
    """Like `load`, with as many lanes as the tuple `width` has items. Only operators take it."""
    lanes = Lanes(array.dtype, len(width))
    return (lanes(array, index, width), _loading) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or a scalar to every lane, at a flat, unchecked `index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _broadcast(
            context, builder, values[2], value, _common(value) or Lanes(array.dtype)
        )
        builder.store(vector, _address(context, builder, signature, values, vector.type), align=4)

    return (types.none(array, index, value), generate) if array.layout == "C" else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring the item at a flat, unchecked `index` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.none(array, index), generate


@intrinsic
def first_equal(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The place of `value` among the sixteen 16-bit numbers at a flat `index`, or 16."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        short = ir.IntType(16)
        vector = ir.VectorType(short, 16)
        held = builder.load(_address(context, builder, signature, values, vector), align=2)
        wanted = context.cast(builder, values[2], value, types.uint16)
        first = builder.insert_element(vector(ir.Undefined), wanted, _INDEX(0))
        wanted = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, 16)(None))
        mask = builder.bitcast(builder.icmp_unsigned("==", held, wanted), short)
        return builder.zext(builder.cttz(mask, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(array, index, value), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    """The number of bits that are set in an integer."""
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the float type of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[1], value, signature.return_type)

    return Lanes(like.dtype)(like, value), generate


def _if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return a(a, b, then, otherwise), lanewise(_if_greater)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lanewise(lambda builder, x, y: _if_greater(builder, x, y, x, y))


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lanewise(lambda builder, x, y: _if_greater(builder, y, x, x, y))


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return a(a), lanewise(lambda builder, x: _call(builder, "fabs", x.type, x))


@intrinsic
def root(_: Any, a: Any) -> Any:
    return a(a), lanewise(lambda builder, x: _call(builder, "sqrt", x.type, x))


def _folding(join: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator that halves a vector by `join(builder, x, y)` until one lane is left."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, width = values[0], LANES
        while width := width // 2:
            halves = (list(range(start, start + width)) for start in (0, width))
            masks = map(ir.VectorType(_INDEX, width), halves)
            vector = join(builder, *[builder.shuffle_vector(vector, vector, m) for m in masks])
        return builder.extract_element(vector, _INDEX(0))

    return generate


@intrinsic
def largest(_: Any, a: Any) -> Any:
    """The largest lane."""
    return a.dtype(a), _folding(lambda builder, x, y: _if_greater(builder, x, y, x, y))


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""
    return a.dtype(a), _folding(lambda builder, x, y: builder.fadd(x, y))


@cache
def _exp2_coefficients(degree: int) -> list[float]:
    """A polynomial for 2^f on [-1/2, 1/2], highest power first, that is exactly 1 at 0."""
    nodes = np.polynomial.chebyshev.chebpts1(degree) / 2
    return [*np.polyfit(nodes, np.expm1(nodes * np.log(2)) / nodes, degree - 1).tolist(), 1.0]


def _exp2(builder: Any, x: Any) -> Any:
    mantissa, degree, floor = (23, 6, _FLOOR) if _bits(x) == 32 else (52, 12, -500.0)
    integers = ir.VectorType(ir.IntType(_bits(x)), LANES)

    def constant(value: float, kind: Any = x.type) -> Any:
        return kind([value] * LANES)

    x = _if_greater(builder, x, constant(floor), x, constant(floor))
    # Adding this rounds x to an integer and leaves it in the lowest bits.
    rounder = constant(1.5 * 2.0**mantissa)
    rounded = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(rounded, rounder))
    power, *rest = map(constant, _exp2_coefficients(degree))
    for coefficient in rest:
        power = builder.fadd(builder.fmul(power, fraction, flags=_FUSE), coefficient, flags=_FUSE)
    exponent = builder.shl(builder.bitcast(rounded, integers), constant(mantissa, integers))
    return builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), x.type)


@cache
def _unit_coefficients(degree: int) -> list[float]:
    """A polynomial for 2^f on [0, 1], highest power first, that is 1 at 0 and 2 at 1."""
    f = (np.polynomial.chebyshev.chebpts1(4 * degree) + 1) / 2
    weights = f * (1 - f) / 2**f
    inner = np.polyfit(f, (2**f - 1 - f) / (f * (f - 1)), degree - 2, w=weights)
    return np.polyadd(np.polymul(inner, [1, -1, 0]), [1, 1]).tolist()


def _exp2_avx512(builder: Any, x: Any) -> Any:
    """For float32. One instruction takes the fraction of x, and one applies its whole part."""
    register, everywhere, as_set = ir.VectorType(ir.FloatType(), 16), ir.IntType(16)(-1), _INDEX(4)

    def call(name: str, first: Any, second: Any) -> Any:
        arguments = [first, second, first, everywhere, as_set]
        kind = ir.FunctionType(register, [argument.type for argument in arguments])
        name = f"llvm.x86.avx512.mask.{name}.ps.512"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    def half(start: int) -> Any:
        exponent = builder.shuffle_vector(
            x, x, ir.VectorType(_INDEX, 16)([*range(start, start + 16)])
        )
        exponent = _if_greater(builder, exponent, floor := register([_FLOOR] * 16), exponent, floor)
        fraction = call("reduce", exponent, _INDEX(0b1001))  # Round down, and raise no exception.
        power, *rest = (register([value] * 16) for value in _unit_coefficients(5))
        for coefficient in rest:
            product = builder.fmul(power, fraction, flags=_FUSE)
            power = builder.fadd(product, coefficient, flags=_FUSE)
        return call("scalef", power, exponent)

    return builder.shuffle_vector(half(0), half(16), ir.VectorType(_INDEX, LANES)([*range(LANES)]))


@intrinsic
def exp2(_: Any, a: Any) -> Any:
    """2^a, to within rounding. Overflow is not detected."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        features = context.codegen().magic_tuple()[2].split(",")
        quick = _bits(values[0]) == 32 and "+avx512dq" in features
        return (_exp2_avx512 if quick else _exp2)(builder, values[0])

    return a(a), generate
