"""Register tiles over byte codes. The threshold comparison is fused, so the output is one bit per pair.

Column codes are packed in panels with layout [group, column, byte], so one vector register holds
the same byte group of many columns. A tile broadcasts the groups of TILE_ROWS rows against a panel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from simcut_kernels.compiler import has_cpu_feature
from simcut_kernels.simd import call_llvm, emit_address, emit_splat

TILE_ROWS = 6
_INDEX = ir.IntType(64)
_SIMD_BITS = 512 if has_cpu_feature("avx512bw") else 256
# TILE_ROWS rows of accumulators and one row of codes fill the register file.
_PANEL_VECTORS = 4 if _SIMD_BITS == 512 else 2


def _get_vector_type(element_bits: int) -> Any:
    return ir.VectorType(ir.IntType(element_bits), _SIMD_BITS // element_bits)


def _add_products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{_SIMD_BITS}"
    return call_llvm(builder, name, total.type, total, unsigned, signed)


def _add_absolute_differences(builder: Any, total: Any, x: Any, y: Any) -> Any:
    name = "llvm.x86.avx512.psad.bw.512" if _SIMD_BITS == 512 else "llvm.x86.avx2.psad.bw"
    x, y = (builder.bitcast(codes, _get_vector_type(8)) for codes in (x, y))
    return builder.add(total, call_llvm(builder, name, total.type, x, y))


def _add_bit_mismatches(builder: Any, total: Any, x: Any, y: Any) -> Any:
    name = f"llvm.ctpop.v{total.type.count}i32"
    return builder.add(total, call_llvm(builder, name, total.type, builder.xor(x, y)))


class ByteReduction(NamedTuple):
    """A sum over the bytes of two codes, and the instructions that compute it."""

    emit_accumulate: Callable[..., Any]
    group_bytes: int  # bytes per lane and instruction
    comparison: str  # operator in the test `sum <comparison> limit`
    is_available: bool  # LLVM aborts the process on an instruction that the CPU lacks

    @property
    def panel_width(self) -> int:
        """The number of columns in a panel."""
        return _PANEL_VECTORS * _SIMD_BITS // (8 * self.group_bytes)


INNER_PRODUCT, L1_DISTANCE, BIT_MISMATCHES = range(3)
_HAS_VNNI = has_cpu_feature("avx512vnni" if _SIMD_BITS == 512 else "avxvnni")
BYTE_REDUCTIONS = (
    ByteReduction(_add_products, 4, ">=", _HAS_VNNI),
    ByteReduction(_add_absolute_differences, 8, "<=", has_cpu_feature("avx2")),
    ByteReduction(_add_bit_mismatches, 4, "<=", True),
)


def _emit_load(builder: Any, address: Any, offset: Any, vector: Any) -> Any:
    pointer = builder.bitcast(builder.gep(address, [offset]), vector.as_pointer())
    return builder.load(pointer, align=1)


def _emit_index(context: Any, builder: Any, matrix: tuple[Any, Any], row: Any, column: Any) -> Any:
    return emit_address(context, builder, *matrix, row, column)


def _emit_tile_sums(
    kind: int, context: Any, builder: Any, rows: Any, i: Any, panels: Any, biases: Any, p: Any
) -> list[tuple[Any, list[Any]]]:
    """Emit `biases[p] + reduction(rows[i + r], panels[p])` for r in range(TILE_ROWS).

    Each matrix is a (Numba type, LLVM value) tuple. Return (row index, sum vectors) for each row.
    """
    reduction = BYTE_REDUCTIONS[kind]
    vector, zero = _get_vector_type(8 * reduction.group_bytes), _INDEX(0)
    offsets = [_INDEX(v * vector.count) for v in range(_PANEL_VECTORS)]
    indices = [builder.add(i, _INDEX(r)) for r in range(TILE_ROWS)]
    codes = [_emit_index(context, builder, rows, row, zero) for row in indices]
    panel, bias = (_emit_index(context, builder, item, p, zero) for item in (panels, biases))
    initial = [_emit_load(builder, bias, offset, vector) for offset in offsets]
    sums = [[cgutils.alloca_once_value(builder, item) for item in initial] for _ in indices]

    shape = context.make_array(rows[0])(context, builder, rows[1]).shape
    with cgutils.for_range(builder, builder.extract_value(shape, 1)) as loop:
        address = builder.gep(panel, [builder.mul(loop.index, _INDEX(reduction.panel_width))])
        columns = [_emit_load(builder, address, offset, vector) for offset in offsets]
        for row, totals in zip(codes, sums, strict=True):
            group = emit_splat(builder, builder.load(builder.gep(row, [loop.index])), vector.count)
            for column, total in zip(columns, totals, strict=True):
                updated = reduction.emit_accumulate(builder, builder.load(total), group, column)
                builder.store(updated, total)
    return [(row, [*map(builder.load, totals)]) for row, totals in zip(indices, sums, strict=True)]


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def compare_byte_tile(
    _: Any, kind: Any, rows: Any, limits: Any, i: Any, panels: Any, biases: Any, p: Any, masks: Any
) -> Any:
    """Set bit j of `masks[0, i + r]` if row i + r and column j of panel p pass the test for `kind`.

        INNER_PRODUCT    biases[p, j] + Σ x y              ≥ limits[0, i + r]
        L1_DISTANCE      biases[p, j] + Σ |x − y|          ≤ limits[0, i + r]
        BIT_MISMATCHES   biases[p, j] + popcount(x XOR y)  ≤ limits[0, i + r]

    x and y are the row's and the column's bytes. Each element of `rows` and `panels` is one byte group.
    """
    comparison = BYTE_REDUCTIONS[kind.literal_value].comparison

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        args, zero = list(zip(signature.args, values, strict=True)), _INDEX(0)
        tile = args[1], values[3], args[4], args[5], values[6]
        for row, totals in _emit_tile_sums(kind.literal_value, context, builder, *tile):
            count, mask = totals[0].type.count, zero
            limit = builder.load(_emit_index(context, builder, args[2], zero, row))
            for v, total in enumerate(totals):
                passed = builder.icmp_signed(comparison, total, emit_splat(builder, limit, count))
                bits = builder.zext(builder.bitcast(passed, ir.IntType(count)), _INDEX)
                mask = builder.or_(mask, builder.shl(bits, _INDEX(v * count)))
            builder.store(mask, _emit_index(context, builder, args[7], zero, row))
        return context.get_dummy_value()

    return types.none(kind, rows, limits, types.intp, panels, biases, types.intp, masks), emit


@intrinsic  # type: ignore[untyped-decorator]
def store_product_tile(
    _: Any, rows: Any, i: Any, panels: Any, biases: Any, p: Any, out: Any
) -> Any:
    """Write the INNER_PRODUCT sums of `compare_byte_tile` to the float32 matrix `out`."""
    reduction = BYTE_REDUCTIONS[INNER_PRODUCT]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        args = list(zip(signature.args, values, strict=True))
        tile, width = (args[0], values[1], *args[2:4], values[4]), _INDEX(reduction.panel_width)
        for row, totals in _emit_tile_sums(INNER_PRODUCT, context, builder, *tile):
            floats = ir.VectorType(ir.FloatType(), totals[0].type.count)
            start = _emit_index(context, builder, args[5], row, builder.mul(values[4], width))
            for v, total in enumerate(totals):
                address = builder.gep(builder.bitcast(start, floats.as_pointer()), [_INDEX(v)])
                builder.store(builder.sitofp(total, floats), address, align=1)
        return context.get_dummy_value()

    return types.none(rows, types.intp, panels, biases, types.intp, out), emit


@intrinsic  # type: ignore[untyped-decorator]
def compute_byte_dot(_: Any, unsigned: Any, i: Any, signed: Any, j: Any) -> Any:
    """Return `unsigned[i] @ signed[j]`. The row length must be a multiple of 64 bytes."""
    vector = _get_vector_type(32)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x = emit_address(context, builder, unsigned, values[0], values[1], _INDEX(0))
        y = emit_address(context, builder, signed, values[2], values[3], _INDEX(0))
        shape = context.make_array(signed)(context, builder, values[2]).shape
        length, step = builder.extract_value(shape, 1), _INDEX(_SIMD_BITS // 8)
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range_slice(builder, _INDEX(0), length, step) as (offset, _):
            codes = _emit_load(builder, x, offset, vector), _emit_load(builder, y, offset, vector)
            builder.store(_add_products(builder, builder.load(total), *codes), total)
        name = f"llvm.vector.reduce.add.v{vector.count}i32"
        return call_llvm(builder, name, vector.element, builder.load(total))

    return types.int32(unsigned, types.intp, signed, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(_: Any, word: Any) -> Any:
    return types.int32(types.int32), lambda _, builder, __, x: builder.ctpop(x[0])


@intrinsic  # type: ignore[untyped-decorator]
def count_trailing_zeros(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, x: builder.cttz(x[0], cgutils.true_bit)
