"""`Lanes`, a Numba type for a 512-bit vector of floats, for explicit vectorization.

Only target-independent LLVM instructions are emitted. LLVM maps a vector to one AVX-512, two AVX2,
or four NEON or SSE registers, so the source and the summation order are the same on every CPU.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from simcut_kernels.compiler import has_cpu_feature

Lanes = Any  # exists only in compiled code

# Numba has no float16. If the CPU can convert it, `load_lanes` reads uint16 as float16 bits.
HAS_FLOAT16_LOAD = has_cpu_feature("f16c") or platform.machine().lower() in ("arm64", "aarch64")

_INT32 = ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = types.float32 if dtype == types.uint16 else dtype
        self.count = 512 // self.dtype.bitwidth
        super().__init__(f"Lanes({self.dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _get_type_suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def call_llvm(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _wrap_intrinsic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *x: Any) -> Any:
        return call_llvm(builder, f"llvm.{name}.{_get_type_suffix(x[0].type)}", x[0].type, *x)

    return emit


def _emit_shuffle(builder: Any, x: Any, indices: Any) -> Any:
    indices = list(indices)
    return builder.shuffle_vector(x, x, ir.VectorType(_INT32, len(indices))(indices))


def emit_splat(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT32(0))
    return _emit_shuffle(builder, single, [0] * count)


def _register_operation(
    function: Any, arity: int, emit: Callable[..., Any], is_reduction: bool = False
) -> None:
    """Register `function` of `arity` Lanes with Numba. `emit(builder, *values)` generates its IR."""

    def infer_type(*x: Any) -> Any:
        if len(x) == arity and all(isinstance(lanes, _LanesType) for lanes in x):
            return x[0].dtype if is_reduction else x[0]
        return None

    typers = {
        1: lambda x: infer_type(x),
        2: lambda x, y: infer_type(x, y),
        3: lambda x, y, z: infer_type(x, y, z),
    }
    type_callable(function)(lambda context: typers[arity])
    lower_builtin(function, *[_LanesType] * arity)(lambda _, builder, __, x: emit(builder, *x))


def _define_elementwise(emit: Callable[..., Any]) -> Callable[..., Lanes]:
    _register_operation(emit, emit.__code__.co_argcount - 1, emit)
    return emit


def _define_reduction(combine: Callable[..., Any]) -> Callable[[Lanes], float]:
    def emit(builder: Any, x: Any) -> Any:
        while (half := x.type.count // 2) > 0:
            low = _emit_shuffle(builder, x, range(half))
            high = _emit_shuffle(builder, x, range(half, 2 * half))
            x = combine(builder, low, high)
        return builder.extract_element(x, _INT32(0))

    _register_operation(emit, 1, emit, is_reduction=True)
    return emit  # type: ignore[return-value]


_register_operation(operator.add, 2, ir.IRBuilder.fadd)
_register_operation(operator.sub, 2, ir.IRBuilder.fsub)
_register_operation(operator.mul, 2, ir.IRBuilder.fmul)
_register_operation(operator.truediv, 2, ir.IRBuilder.fdiv)
_register_operation(operator.pow, 2, _wrap_intrinsic("pow"))
_register_operation(abs, 1, _wrap_intrinsic("fabs"))


@_define_elementwise
def multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """Return `x * y + z`, fused if the CPU supports it."""
    return _wrap_intrinsic("fmuladd")(builder, x, y, z)


@_define_elementwise
def take_square_root(builder: Any, x: Any) -> Any:
    return _wrap_intrinsic("sqrt")(builder, x)


@_define_elementwise
def round_to_nearest(builder: Any, x: Any) -> Any:
    return _wrap_intrinsic("rint")(builder, x)


@_define_elementwise
def compute_exp2(builder: Any, x: Any) -> Any:
    """Return `2**x` for integer-valued float32 x in [-126, 127], by setting the exponent bits."""
    integers = ir.VectorType(_INT32, x.type.count)
    biased = builder.add(builder.fptosi(x, integers), integers([127] * integers.count))
    return builder.bitcast(builder.shl(biased, integers([23] * integers.count)), x.type)


@_define_elementwise
def select_max(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@_define_elementwise
def divide_or_zero(builder: Any, x: Any, y: Any) -> Any:
    """Return `x / y`, or 0 where y is 0."""
    zero = x.type(None)
    return builder.select(builder.fcmp_unordered("!=", y, zero), builder.fdiv(x, y), zero)


@_define_elementwise
def count_sign_mismatches(builder: Any, count: Any, x: Any, y: Any) -> Any:
    """Return `count + ((x > 0) != (y > 0))`."""
    positive = [builder.fcmp_ordered(">", lanes, x.type(None)) for lanes in (x, y)]
    one = x.type([1.0] * x.type.count)
    return builder.select(builder.xor(*positive), builder.fadd(count, one), count)


reduce_sum = _define_reduction(ir.IRBuilder.fadd)
reduce_max = _define_reduction(select_max)


def emit_address(
    context: Any, builder: Any, array_type: Any, value: Any, row: Any, column: Any
) -> Any:
    """Emit the address of `matrix[row, column]`. Rows may be strided; each row must be contiguous."""
    matrix = context.make_array(array_type)(context, builder, value)
    offset = builder.mul(row, builder.extract_value(matrix.strides, 0))
    start = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])
    return builder.gep(builder.bitcast(start, matrix.data.type), [column])


def _emit_argument_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return emit_address(context, builder, signature.args[0], *arguments[:3])


@intrinsic  # type: ignore[untyped-decorator]
def get_lane_count(_: Any, matrix: Any) -> Any:
    """Return the number of lanes for the dtype of `matrix`."""
    count = _LanesType(matrix.dtype).count
    return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic  # type: ignore[untyped-decorator]
def broadcast_scalar(_: Any, matrix: Any, value: Any) -> Any:
    """Return `value` in every lane, in the dtype of `matrix`."""
    lanes = _LanesType(matrix.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_splat(builder, arguments[1], lanes.count)

    return lanes(matrix, lanes.dtype), emit


@intrinsic  # type: ignore[untyped-decorator]
def load_lanes(_: Any, matrix: Any, row: Any, column: Any, count: Any, padding: Any) -> Any:
    """Load `count` elements from `matrix[row, column:]`; the remaining lanes come from `padding`.

    Masked elements are not read. A constant `count` that covers all lanes compiles to an unmasked load.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count, padding = arguments[3:]
        lanes = padding.type.count
        stored = ir.VectorType(context.get_data_type(matrix.dtype), lanes)
        address = _emit_argument_address(context, builder, signature, arguments)
        address = builder.bitcast(address, stored.as_pointer())
        counts = emit_splat(builder, builder.trunc(count, _INT32), lanes)
        mask = builder.icmp_signed("<", counts.type(list(range(lanes))), counts)
        name = f"llvm.masked.load.{_get_type_suffix(stored)}.p0"
        loaded = call_llvm(builder, name, stored, address, _INT32(1), mask, stored(None))
        if matrix.dtype == types.uint16:
            float16s = builder.bitcast(loaded, ir.VectorType(ir.HalfType(), lanes))
            loaded = builder.fpext(float16s, padding.type)
        return builder.select(mask, loaded, padding)

    return padding(matrix, types.intp, types.intp, types.intp, padding), emit


@intrinsic  # type: ignore[untyped-decorator]
def store_lanes(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Store all lanes to `matrix[row, column:]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_argument_address(context, builder, signature, arguments)
        values = arguments[3]
        builder.store(values, builder.bitcast(address, values.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp, lanes), emit


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_line(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Prefetch the cache line of `matrix[row, column]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_argument_address(context, builder, signature, arguments)
        address = builder.bitcast(address, cgutils.voidptr_t)
        read, locality, data = _INT32(0), _INT32(3), _INT32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, locality, data)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def get_pointer(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return a pointer to `matrix[row, column]`. Loops over it vectorize even if rows are strided."""
    return types.CPointer(matrix.dtype)(matrix, types.intp, types.intp), _emit_argument_address
