"""Triton kernels for the forward pass of a BERT-style encoder over packed tokens.

Activations and weights have shape (row_count, part_count, dimension). In half precision there is
one part. In float32 there are two float16 parts, the rounded value and its remainder, which hold
22 bits together. A product is then three tensor-core products: high × high, high × low and
low × high.
"""

import triton
import triton.language as tl


@triton.jit
def _load_parts(pointers, mask, dimension: tl.constexpr, part_count: tl.constexpr):
    high = tl.load(pointers, mask, 0.0)
    return high, tl.load(pointers + dimension, mask, 0.0) if part_count == 2 else high


@triton.jit
def _load_values(pointers, mask, dimension: tl.constexpr, part_count: tl.constexpr):
    high, low = _load_parts(pointers, mask, dimension, part_count)
    return high.to(tl.float32) + low.to(tl.float32) if part_count == 2 else high.to(tl.float32)


@triton.jit
def _split_values(values, dtype: tl.constexpr):
    high = values.to(dtype)
    return high, (values - high.to(tl.float32)).to(dtype)


@triton.jit
def _store_values(pointers, values, mask, dimension: tl.constexpr, part_count: tl.constexpr):
    high, low = _split_values(values, pointers.dtype.element_ty)
    tl.store(pointers, high, mask)
    if part_count == 2:
        tl.store(pointers + dimension, low, mask)


@triton.jit
def _multiply_parts(left, left_low, right, right_low, part_count: tl.constexpr):
    """Tensor cores truncate their accumulator at each step, so the small terms come first."""
    if part_count == 2:
        return tl.dot(left, right, tl.dot(left, right_low, tl.dot(left_low, right)))
    else:
        return tl.dot(left, right)


@triton.jit
def _normalize_rows(values, gains, biases, epsilon, columns, dimension: tl.constexpr):
    """`values` must be 0 in the columns past `dimension`."""
    mask = columns < dimension
    centered = tl.where(mask, values - tl.sum(values, 1)[:, None] / dimension, 0.0)
    scales = 1 / tl.sqrt(tl.sum(centered * centered, 1) / dimension + epsilon)
    return centered * scales[:, None] * tl.load(gains + columns, mask) + tl.load(
        biases + columns, mask
    )


@triton.jit(do_not_specialize=["token_count"])
def embed_tokens(
    token_ids,
    positions,
    word_table,
    position_table,
    gains,
    biases,
    epsilon,
    output,
    token_count,
    dimension: tl.constexpr,
    part_count: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
):
    rows = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows)[:, None]
    columns = tl.arange(0, tile_columns)[None, :]
    mask = (rows < token_count) & (columns < dimension)
    word_offsets = tl.load(token_ids + rows, rows < token_count).to(tl.int64) * dimension
    position_offsets = tl.load(positions + rows, rows < token_count) * dimension
    values = tl.load(word_table + word_offsets + columns, mask, 0.0).to(tl.float32)
    values += tl.load(position_table + position_offsets + columns, mask, 0.0)
    values = _normalize_rows(values, gains, biases, epsilon, columns, dimension)
    _store_values(
        output + rows * part_count * dimension + columns, values, mask, dimension, part_count
    )


@triton.jit(do_not_specialize=["token_count"])
def apply_linear(
    inputs,
    weights,
    biases,
    weight_scale,
    output,
    token_count,
    input_dimension: tl.constexpr,
    output_dimension: tl.constexpr,
    part_count: tl.constexpr,
    has_gelu: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
    tile_depth: tl.constexpr,
):
    column_tile_count = tl.cdiv(output_dimension, tile_columns)
    rows = tl.program_id(0) // column_tile_count * tile_rows + tl.arange(0, tile_rows)
    columns = tl.program_id(0) % column_tile_count * tile_columns + tl.arange(0, tile_columns)
    stride: tl.constexpr = part_count * input_dimension
    depths = tl.arange(0, tile_depth)[None, :]
    input_pointers = inputs + tl.minimum(rows, token_count - 1)[:, None] * stride + depths
    weight_pointers = weights + tl.minimum(columns, output_dimension - 1)[:, None] * stride + depths
    sums = tl.zeros((tile_rows, tile_columns), tl.float32)
    for start in range(0, input_dimension, tile_depth):
        mask = True if input_dimension % tile_depth == 0 else start + depths < input_dimension
        left, left_low = _load_parts(input_pointers + start, mask, input_dimension, part_count)
        right, right_low = _load_parts(weight_pointers + start, mask, input_dimension, part_count)
        if part_count == 2:
            # Truncation is biased, and over a whole row would exceed float32's tolerance. So each
            # tile's product is added outside the tensor cores, where it is rounded to nearest.
            product = _multiply_parts(left, left_low, right.T, right_low.T, part_count)
            sums = tl.fma(product, weight_scale, sums)
        else:
            sums = tl.dot(left, right.T, sums)
    rows, columns = rows[:, None], columns[None, :]
    values = sums + tl.load(biases + columns, columns < output_dimension)
    if has_gelu:
        values *= 0.5 + 0.5 * tl.erf(values * 0.7071067811865476)
    _store_values(
        output + rows * part_count * output_dimension + columns,
        values,
        (rows < token_count) & (columns < output_dimension),
        output_dimension,
        part_count,
    )


@triton.jit
def apply_attention(
    projections,
    text_offsets,
    position_biases,
    output,
    max_length: tl.constexpr,
    head_count: tl.constexpr,
    head_dimension: tl.constexpr,
    part_count: tl.constexpr,
    tile_size: tl.constexpr,
    tile_depth: tl.constexpr,
):
    """One head of one text, with an online softmax. `projections` holds queries, keys and values."""
    dimension: tl.constexpr = head_count * head_dimension
    stride: tl.constexpr = part_count * 3 * dimension
    text, head = tl.program_id(0) // head_count, tl.program_id(0) % head_count
    start = tl.load(text_offsets + text)
    length = tl.load(text_offsets + text + 1) - start
    depths = tl.arange(0, tile_depth)[None, :]
    projections += start * stride + head * head_dimension + depths
    output += start * part_count * dimension + head * head_dimension + depths
    query_start = 0
    while query_start < length:
        queries = query_start + tl.arange(0, tile_size)[:, None]
        query_mask = (queries < length) & (depths < head_dimension)
        query, query_low = _load_parts(
            projections + queries * stride, query_mask, 3 * dimension, part_count
        )
        maxima = tl.full((tile_size,), -float("inf"), tl.float32)
        totals = tl.zeros((tile_size,), tl.float32)
        context = tl.zeros((tile_size, tile_depth), tl.float32)
        key_start = 0
        while key_start < length:
            keys = key_start + tl.arange(0, tile_size)
            pointers = projections + keys[:, None] * stride
            mask = (keys[:, None] < length) & (depths < head_dimension)
            key, key_low = _load_parts(pointers + dimension, mask, 3 * dimension, part_count)
            value, value_low = _load_parts(
                pointers + 2 * dimension, mask, 3 * dimension, part_count
            )
            scores = _multiply_parts(query, query_low, key.T, key_low.T, part_count)
            scores *= head_dimension**-0.5
            if position_biases is not None:
                offsets = (head * max_length + queries) * max_length + keys[None, :]
                is_inside = (queries < length) & (keys[None, :] < length)
                scores += tl.load(position_biases + offsets, is_inside, 0.0)
            scores = tl.where(keys[None, :] < length, scores, -float("inf"))
            new_maxima = tl.maximum(maxima, tl.max(scores, 1))
            decay, exponentials = tl.exp(maxima - new_maxima), tl.exp(scores - new_maxima[:, None])
            weight, weight_low = _split_values(exponentials, value.dtype)
            product = _multiply_parts(weight, weight_low, value, value_low, part_count)
            context = tl.fma(context, decay[:, None], product)
            totals, maxima = totals * decay + tl.sum(exponentials, 1), new_maxima
            key_start += tile_size
        pointers = output + queries * part_count * dimension
        _store_values(pointers, context / totals[:, None], query_mask, dimension, part_count)
        query_start += tile_size


@triton.jit
def _load_normalized(
    inputs, residuals, gains, biases, epsilon, rows, stop, columns, dimension, part_count
):
    offsets = rows * part_count * dimension + columns
    mask = (rows < stop) & (columns < dimension)
    values = _load_values(inputs + offsets, mask, dimension, part_count)
    values += _load_values(residuals + offsets, mask, dimension, part_count)
    return _normalize_rows(values, gains, biases, epsilon, columns, dimension), offsets, mask


@triton.jit(do_not_specialize=["token_count"])
def add_and_normalize(
    inputs,
    residuals,
    gains,
    biases,
    epsilon,
    token_count,
    dimension: tl.constexpr,
    part_count: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
):
    """Replace `residuals` with the layer norm of `inputs + residuals`."""
    rows = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows)[:, None]
    columns = tl.arange(0, tile_columns)[None, :]
    values, offsets, mask = _load_normalized(
        inputs, residuals, gains, biases, epsilon, rows, token_count, columns, dimension, part_count
    )
    _store_values(residuals + offsets, values, mask, dimension, part_count)


@triton.jit
def normalize_and_pool(
    inputs,
    residuals,
    gains,
    biases,
    epsilon,
    text_offsets,
    output,
    first_token_only: tl.constexpr,
    dimension: tl.constexpr,
    part_count: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
):
    """Store one text's mean of the layer norm of `inputs + residuals`, in float32."""
    text, columns = tl.program_id(0), tl.arange(0, tile_columns)[None, :]
    start = tl.load(text_offsets + text)
    stop = start + 1 if first_token_only else tl.load(text_offsets + text + 1)
    sums, position = tl.zeros((tile_rows, tile_columns), tl.float32), start
    while position < stop:
        rows = position + tl.arange(0, tile_rows)[:, None]
        values, _, mask = _load_normalized(
            inputs, residuals, gains, biases, epsilon, rows, stop, columns, dimension, part_count
        )
        sums += tl.where(mask, values, 0.0)
        position += tile_rows
    means = tl.sum(sums, 0)[None, :] / (stop - start)
    tl.store(output + text * dimension + columns, means, columns < dimension)
