"""A transformer's forward pass over packed tokens: texts end to end, with no padding."""

from typing import Any

import numpy as np
import torch
import triton

from simcut.backends import devices
from simcut.backends.cuda import encoder_kernels as kernels
from simcut.backends.cuda.join_kernels import TileConfig
from simcut.backends.cuda.weights import EncoderWeights, LinearWeights

LINEAR_CONFIGS = {1: TileConfig(128, 128, 64, 8, 3), 2: TileConfig(128, 64, 32, 4, 3)}  # by parts
ATTENTION_CONFIG = 32, 2  # tile size and warp count
_NORM_TILE_SIZE = 4096  # values per program
_MAX_BATCH_OPERATIONS = 1.5e12  # multiply-adds; about 10 ms on an H100, so Ctrl-C stays prompt


class PackedEncoder:
    """Computes pooled float32 vectors, as the mean over tokens or from the first token only."""

    def __init__(self, weights: EncoderWeights, first_token_only: bool) -> None:
        self.weights, self.first_token_only = weights, first_token_only
        parts = weights.layers[0].intermediate.parts
        self.device, self.dtype = parts.device, parts.dtype
        self.intermediate_dimension, self.part_count, self.dimension = parts.shape

    def compute_token_budget(self) -> int:
        """Return the tokens per batch that the free memory and 32-bit offsets allow."""
        dimension, intermediate = self.dimension, self.intermediate_dimension
        operations = len(self.weights.layers) * dimension * (4 * dimension + 2 * intermediate)
        values = self.part_count * (6 * dimension + intermediate)
        memory_limit = devices.get_free_bytes(self.device) / 2 / (values * self.dtype.itemsize)
        return max(int(min(_MAX_BATCH_OPERATIONS / operations, memory_limit, 2**30 / values)), 1)

    def encode_tokens(self, token_ids: np.ndarray, lengths: np.ndarray) -> Any:
        """Queue the forward pass, and return the (len(lengths), dimension) tensor on the device."""
        weights, token_count, text_count = self.weights, len(token_ids), len(lengths)
        if lengths.max() > len(weights.position_table) - self._get_first_position():
            raise ValueError(
                f"A text has {lengths.max()} tokens, more than the model has positions."
            )
        tile_columns = triton.next_power_of_2(self.dimension)
        tile_rows = max(_NORM_TILE_SIZE // tile_columns, 1)
        shape = self.dimension, self.part_count, tile_rows, tile_columns
        grid = (-(-token_count // tile_rows),)
        with devices.select_device(self.device):
            ids = devices.copy_to_device(token_ids.astype(np.int32, copy=False), self.device)
            offsets = devices.copy_to_device(np.r_[0, lengths].cumsum(dtype=np.int32), self.device)
            tables = weights.word_table, weights.position_table
            hidden = self._allocate(token_count, self.dimension)
            positions = self._compute_positions(ids, offsets)
            kernels.embed_tokens[grid](
                ids, positions, *tables, *weights.embedding_norm, hidden, token_count, *shape
            )
            for layer in weights.layers:
                update = self._apply_attention(
                    self._apply_linear(hidden, layer.projections), offsets
                )
                update = self._apply_linear(update, layer.attention_output)
                kernels.add_and_normalize[grid](
                    update, hidden, *layer.attention_norm, token_count, *shape
                )
                update = self._apply_linear(hidden, layer.intermediate, has_gelu=True)
                update = self._apply_linear(update, layer.output)
                if layer is not weights.layers[-1]:
                    kernels.add_and_normalize[grid](
                        update, hidden, *layer.output_norm, token_count, *shape
                    )
            pooled = hidden.new_empty((text_count, self.dimension), dtype=torch.float32)
            kernels.normalize_and_pool[(text_count,)](
                update, hidden, *layer.output_norm, offsets, pooled, self.first_token_only, *shape
            )
        return pooled

    def _get_first_position(self) -> int:
        return 0 if self.weights.padding_id is None else self.weights.padding_id + 1

    def _compute_positions(self, token_ids: Any, offsets: Any) -> Any:
        """RoBERTa and MPNet do not count a padding token, even one that is written in a text."""
        padding_id = self.weights.padding_id
        is_counted = token_ids != (-1 if padding_id is None else padding_id)
        counts = is_counted.cumsum(0) - is_counted.long()
        counts -= counts[offsets[:-1]].repeat_interleave(offsets.diff(), output_size=len(counts))
        return ((counts + 1) * is_counted + self._get_first_position() - 1).int()

    def _allocate(self, token_count: int, dimension: int) -> Any:
        shape = token_count, self.part_count, dimension
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def _apply_linear(self, inputs: Any, linear: LinearWeights, has_gelu: bool = False) -> Any:
        config, (output_dimension, _, input_dimension) = (
            LINEAR_CONFIGS[self.part_count],
            linear.parts.shape,
        )
        output = self._allocate(len(inputs), output_dimension)
        tile_count = -(-len(inputs) // config.rows) * -(-output_dimension // config.columns)
        kernels.apply_linear[(tile_count,)](
            inputs,
            *linear,
            output,
            len(inputs),
            input_dimension,
            output_dimension,
            self.part_count,
            has_gelu,
            config.rows,
            config.columns,
            config.depth,
            num_warps=config.warp_count,
            num_stages=config.stage_count,
        )
        return output

    def _apply_attention(self, projections: Any, offsets: Any) -> Any:
        head_count, (tile_size, warp_count) = self.weights.head_count, ATTENTION_CONFIG
        head_dimension = self.dimension // head_count
        output = self._allocate(len(projections), self.dimension)
        kernels.apply_attention[((len(offsets) - 1) * head_count,)](
            projections,
            offsets,
            self.weights.position_biases,
            output,
            len(self.weights.position_table),
            head_count,
            head_dimension,
            self.part_count,
            tile_size,
            max(triton.next_power_of_2(head_dimension), 16),
            num_warps=warp_count,
        )
        return output
