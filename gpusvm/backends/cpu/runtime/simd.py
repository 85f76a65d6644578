"""A SIMD vector type for Numba.

Auto-vectorisation can't keep a block of accumulators in registers or track an arg-max. With explicit vectors LLVM
does both, on any instruction set: it splits a wide vector over as many registers as it takes.
A scalar operand stands for a vector of its copies. Loads and stores take flat indices and check nothing.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from gpusvm.backends.cpu.runtime.compiling import INLINED
from gpusvm.backends.cpu.tuning import DENSE_STRIP_BYTES, SPARSE_STRIP_BYTES, VECTOR_BYTES, WIDE_BYTES
from gpusvm.backends.kernel import Term
from gpusvm.backends.rules import IGNORED_BITS, RANK_OFFSET

TAG_BITS = 12
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    @property
    def integers(self) -> ir.VectorType:
        return ir.VectorType(ir.IntType(self.dtype.bitwidth), self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


def _constant(vector_type: ir.VectorType, value: float) -> ir.Constant:
    return vector_type([vector_type.element(value)] * vector_type.count)


def _call(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    function_type = ir.FunctionType(kind, [kind] * len(operands))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.{suffix}"), operands
    )


def _pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any = None) -> Any:
    """The address of args[0][args[1]]."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    address = builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])
    return address if pointee is None else builder.bitcast(address, pointee.as_pointer())


def _loader(size: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        vector = Vector(array.dtype, 8 * size // array.dtype.bitwidth)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = context.get_value_type(vector)
            return builder.load(_pointer(context, builder, signature, args, kind), align=1, typ=kind)

        return vector(array, index), generate

    return load


load, load_wide = _loader(VECTOR_BYTES), _loader(WIDE_BYTES)
load_dense_strip, load_sparse_strip = _loader(DENSE_STRIP_BYTES), _loader(SPARSE_STRIP_BYTES)


def _widening_loader(lanes: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any, count: Any) -> Any:
        """A float64 vector from floats. Lanes from `count` on are 0, and their memory isn't read."""
        vector = Vector(types.float64, lanes)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = context.get_value_type(Vector(array.dtype, lanes))
            limit = _splat(builder, context.cast(builder, args[2], count, types.int64), lanes)
            mask = builder.icmp_signed("<", vector.integers(list(range(lanes))), limit)
            operands = _pointer(context, builder, signature, args, kind), _I32(1), mask, kind(None)
            function_type = ir.FunctionType(kind, [operand.type for operand in operands])
            name = f"llvm.masked.load.v{lanes}{kind.element.intrinsic_name}.p0"
            loaded = builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)
            return builder.fpext(loaded, context.get_value_type(vector))  # which leaves float64 as it is

        return vector(array, index, count), generate

    return load


load_as_doubles = _widening_loader(VECTOR_BYTES // 8)
load_eight = _widening_loader(8)


@intrinsic
def at(_: Any, array: Any, index: Any) -> Any:
    """array[index], without Python's rule for negative indices."""
    return array.dtype(array, index), lambda context, builder, *call: builder.load(_pointer(context, builder, *call))


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, args[2].type), align=1)

    return (types.void(array, index, vector), generate) if array.dtype == vector.dtype else None


@intrinsic
def store_columns(_: Any, array: Any, index: Any, stride: Any, rows: Any) -> Any:
    """Transpose a square tuple of float64 vectors, and store its columns `stride` apart in the array's precision."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        count = rows.count
        kind = context.get_value_type(Vector(array.dtype, count))
        vectors = [builder.fptrunc(vector, kind) for vector in cgutils.unpack_tuple(builder, args[3])]
        zipped = [lane // 2 + count * (lane % 2) for lane in range(2 * count)]
        masks = [ir.VectorType(_I32, count)(zipped[first : first + count]) for first in (0, count)]
        for _ in range(count.bit_length() - 1):  # perfect shuffles
            pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            vectors = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        address = _pointer(context, builder, signature, args)
        for vector in vectors:
            builder.store(vector, builder.bitcast(address, kind.as_pointer()), align=1)
            address = builder.gep(address, [args[2]])

    return types.void(array, index, types.intp, rows), generate


@intrinsic
def add_to(_: Any, totals: Any, index: Any, vector: Any) -> Any:
    """Add a vector of either precision to float64 totals."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide = ir.VectorType(ir.DoubleType(), vector.lanes)
        address = _pointer(context, builder, signature, args, wide)
        addend = args[2] if vector.dtype == types.float64 else builder.fpext(args[2], wide)
        builder.store(builder.fadd(builder.load(address, align=1, typ=wide), addend), address, align=1)

    return (types.void(totals, index, vector), generate) if totals.dtype == types.float64 else None


@intrinsic
def fetch_add(_: Any, counter: Any, amount: Any) -> Any:
    """Atomically: counter[0] += amount, returning its old value. What earlier callers wrote is then visible."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, args[1], "acq_rel")

    return types.int64(counter, types.int64), generate


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The signature and generator of an operation on vectors of one type, and scalars."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [
            value if kind == vector else _splat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
            for value, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *values)

    return vector(*operands), generate


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: _lanewise(emit, a))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(emit, a, b))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


maximum, minimum = _binary(_larger), _binary(_smaller)  # both give b if either is NaN
filled = _binary(lambda builder, like, scalar: scalar)
copysign = _binary(lambda builder, a, b: _call(builder, "copysign", a, b))
absolute = _unary(lambda builder, a: _call(builder, "fabs", a))
sqrt = _unary(lambda builder, a: _call(builder, "sqrt", a))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(lambda builder, *values: _call(builder, "fmuladd", *values), a, b, c)


def _ratio(builder: Any, a: Any, b: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", b, b.type(None)), builder.fdiv(a, b), otherwise)


ratio = intrinsic(lambda _, a, b, otherwise: _lanewise(_ratio, a, b, otherwise))  # a/b where b > 0


# Each `Term` is a type, so a loop is compiled for one of them, and only when that one is used.
class Product(NamedTuple):
    pass


class Overlap(NamedTuple):
    pass


class Harmonic(NamedTuple):
    pass


TERMS = {Term.PRODUCT: Product(), Term.OVERLAP: Overlap(), Term.HARMONIC: Harmonic()}


@intrinsic
def add_term(_: Any, term: Any, a: Any, b: Any, total: Any) -> Any:
    """total + term(a, b), for vectors, or else for float64 scalars."""

    def emit(builder: Any, a: Any, b: Any, total: Any) -> Any:
        zero = a.type(None)
        if term.instance_class is Overlap:
            clipped = _smaller(builder, _larger(builder, a, _smaller(builder, b, zero)), _larger(builder, b, zero))
            return builder.fadd(total, _call(builder, "fabs", clipped))
        if term.instance_class is Harmonic:
            b = _ratio(builder, builder.fadd(b, b), builder.fadd(a, b), zero)
        return _call(builder, "fmuladd", a, b, total)

    if not isinstance(total, Vector):
        return types.float64(term, *[types.float64] * 3), lambda context, builder, _, args: emit(builder, *args[1:])
    inner, generate = _lanewise(emit, a, b, total)
    return total(term, a, b, total), lambda context, builder, _, args: generate(context, builder, inner, args[1:])


@intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """An integer with a bit for each lane where a ≤ b. NaN sets it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("<=", *args), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(symbol, jit_options=INLINED, strict=False)(
        lambda a, b: (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def lanes(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


def _exp2_coefficients(degree: int) -> list[float]:
    """Of 2^f on |f| ≤ ½, highest first. Interpolating (2^f − 1)/f keeps 2⁰ exactly 1."""
    nodes = np.polynomial.chebyshev.chebpts1(degree) / 2
    slopes = np.log(2) * np.exp2(nodes / 2) * np.sinc(1j * nodes * np.log(2) / (2 * np.pi)).real
    return [*np.linalg.solve(np.vander(nodes), slopes).tolist(), 1.0]


def _exp2(builder: Any, x: Any) -> Any:
    single = x.type.element == ir.FloatType()
    mantissa, bias, degree, bits = (23, 127, 5, 32) if single else (52, 1023, 11, 64)
    integers = ir.VectorType(ir.IntType(bits), x.type.count)
    x = _larger(builder, _constant(x.type, -bias), x)  # a biased exponent of 0 makes the result 0
    # Adding 1.5·2^mantissa rounds to an integer, and leaves it in the low bits.
    rounder = _constant(x.type, 1.5 * 2**mantissa + bias)
    rounded = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(rounded, rounder))
    value, *rest = (_constant(x.type, coefficient) for coefficient in _exp2_coefficients(degree))
    for coefficient in rest:
        value = _call(builder, "fmuladd", value, fraction, coefficient)
    power = builder.shl(builder.bitcast(rounded, integers), _constant(integers, mantissa))
    return builder.fmul(value, builder.bitcast(power, x.type))


exp2 = _unary(_exp2)  # for x ≤ 0


@intrinsic
def first_tags(_: Any, like: Any) -> Any:
    """0, 1, ... as integers of the same width."""
    tags = Vector(types.Integer.from_bitwidth(like.dtype.bitwidth), like.lanes)
    return tags(like), lambda *_: like.integers(list(range(like.lanes)))


next_tags = _unary(lambda builder, tags: builder.add(tags, _constant(tags.type, tags.type.count)))


@intrinsic
def tagged(_: Any, vector: Any, tags: Any) -> Any:
    """Finite values with the tags in their lowest bits, so that a plain maximum carries its position."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = vector.integers
        bits = builder.bitcast(args[0], kind)
        ignored = TAG_BITS
        if vector.dtype.bitwidth == 64:
            bits = builder.add(bits, _constant(kind, RANK_OFFSET))
            ignored = IGNORED_BITS
        cleared = builder.and_(bits, _constant(kind, -(1 << ignored)))
        return builder.bitcast(builder.or_(cleared, args[1]), args[0].type)

    return vector(vector, tags), generate


def _fold(builder: Any, value: Any, combine: Callable[..., Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        masks = (ir.VectorType(_I32, half)(list(range(start, start + half))) for start in (0, half))
        value = combine(builder, *(builder.shuffle_vector(value, value, mask) for mask in masks))
    return builder.extract_element(value, _I32(0))


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), lambda context, builder, signature, args: _fold(builder, args[0], _larger)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), lambda context, builder, signature, args: _fold(builder, args[0], ir.IRBuilder.fadd)


@intrinsic
def tag_of_largest(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(_fold(builder, args[0], _larger), vector.integers.element)
        return builder.zext(builder.trunc(bits, ir.IntType(TAG_BITS)), ir.IntType(64))

    return types.int64(vector), generate
