"""Cost-based selection of a join's candidate filter, from a sample of its pairs."""

from collections.abc import Iterable

import numpy as np

from simcut.core.lazy import cached_property
from simcut.neighbors.filters import CandidateGenerator
from simcut.neighbors.filters.bounds import DistanceBound, supports_bound
from simcut.neighbors.filters.brute_force import EARLY_EXIT_MEASURES, BruteForceFilter
from simcut.neighbors.filters.byte_filters import HammingFilter, Int8Filter, Int8PcaFilter, L1Filter
from simcut.neighbors.filters.gpu import plan_device_filter
from simcut.neighbors.filters.projection import (
    FloatPcaFilter,
    Projection,
    compute_principal_axes,
    estimate_pass_rates,
)
from simcut.scoring.measures import apply_threshold
from simcut.scoring.tiles import TileScorer
from simcut_kernels import codes
from simcut_kernels.byte_tiles import BYTE_REDUCTIONS, INNER_PRODUCT, L1_DISTANCE

_MAX_INT8_DIMENSION = 4096  # longer int8 sums could overflow
_IVF_PASS_RATE_FACTOR = 30  # pass rate within an inverted list relative to all pairs

_Option = tuple[float, CandidateGenerator]  # cycles per pair, including the scoring of candidates


class FilterPlanner:
    """Estimates filter costs in CPU cycles. An inaccurate estimate affects speed, never results."""

    def __init__(self, tiles: TileScorer) -> None:
        self.tiles, self.brute_force = tiles, BruteForceFilter(tiles)
        is_self_join = tiles.a is tiles.b
        self.pair_count = len(tiles.a) * (len(tiles.b) - is_self_join) // (1 + is_self_join)
        # Scoring a candidate needs a random memory access and cannot use a tile.
        self.candidate_cycles = 100 + tiles.a.dimension / 2 + self.brute_force.cycles_per_pair

    @cached_property
    def sample_indices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sampled row indices, column indices to pair with them, and more columns for fitting filters."""
        tiles, rng = self.tiles, np.random.default_rng(0)
        rows, columns = (
            rng.choice(len(x), min(len(x), 8192), replace=False) for x in (tiles.a, tiles.b)
        )
        count = 64 if tiles.measure.code == codes.MINKOWSKI else 256
        if tiles.a is tiles.b:  # exclude self-pairs
            rows, remaining = np.split(columns, [min(count, len(columns) // 2)])
            return np.sort(rows), np.sort(remaining[:2048]), np.sort(columns)
        return np.sort(rows[:count]), np.sort(columns[:2048]), np.sort(columns)

    @cached_property
    def sample_scores(self) -> np.ndarray:
        """The estimated scores of the sampled pairs."""
        return self.tiles.estimate_scores(*self.sample_indices[:2], use_blas=False)

    def compute_match_mask(self, threshold: float) -> np.ndarray:
        return apply_threshold(self.sample_scores, threshold, self.tiles.measure.sign)

    def estimate_threshold(self, fraction: float) -> float:
        """Return the threshold that approximately `fraction` of all pairs pass."""
        (rows, columns, _), sign = self.sample_indices, self.tiles.measure.sign
        rows = rows[:: min(int(fraction * len(rows) * len(columns) / 64) + 1, 8)]
        signed_scores = sign * self.tiles.estimate_scores(rows, columns, use_blas=False).ravel()
        index = int(max(1 - fraction, 0) * (len(signed_scores) - 1))
        return sign * float(np.partition(signed_scores, index)[index])

    def is_small(self) -> bool:
        """Return whether building a filter would cost more than it could save."""
        measure, dimension = self.tiles.measure, self.tiles.a.dimension
        exits_early = measure.code in EARLY_EXIT_MEASURES
        uses_products = measure.bound not in (None, "jaccard") and not exits_early
        if measure.bound == "hamming" or (self._supports_int8 and uses_products):
            setup_cycles = 1e7 + 3 * self._value_count
        else:
            setup_cycles = self._pca_cycles - dimension**3 * exits_early
        return self.pair_count * self.brute_force.cycles_per_pair < 2 * setup_cycles

    @property
    def _supports_int8(self) -> bool:
        is_available = BYTE_REDUCTIONS[INNER_PRODUCT].is_available
        return is_available and self.tiles.a.dimension <= _MAX_INT8_DIMENSION

    @property
    def _value_count(self) -> int:
        return sum(side.array.size for side in {self.tiles.a, self.tiles.b})

    @property
    def _pca_cycles(self) -> float:
        dimension = self.tiles.a.dimension
        return 1e8 + dimension**3 + self._value_count * (8 + dimension / 60)

    def select_filter(
        self, reference_threshold: float, device: str | None = None, gather_columns: bool = False
    ) -> CandidateGenerator:
        """Return the fastest CPU or GPU filter for thresholds near `reference_threshold`.

        With `gather_columns`, return a CPU filter that accepts the column indices of an inverted list.
        """
        tiles, threshold, self.gather_columns = self.tiles, reference_threshold, gather_columns
        self.pass_rate_factor = _IVF_PASS_RATE_FACTOR if gather_columns else 1
        if not gather_columns and (device_filter := plan_device_filter(self, threshold, device)):
            return device_filter
        if tiles.measure.bound == "hamming":
            return HammingFilter(tiles, gather_columns)
        bound = (
            DistanceBound(tiles, threshold, self.sample_indices[2])
            if supports_bound(tiles)
            else None
        )

        options: list[_Option] = [(self.brute_force.cycles_per_pair, self.brute_force)]
        if tiles.measure.code in EARLY_EXIT_MEASURES:
            options += self._iterate_prefix_filters(threshold)
        bound_filter: CandidateGenerator | None = None
        if bound and bound.is_squared:
            allows_full = self._supports_int8 and not gather_columns
            int8_cycles = Int8PcaFilter.estimate_cycles(tiles.a.dimension)
            if allows_full and self.pair_count * int8_cycles < 1.5 * self._pca_cycles:
                bound_filter = Int8Filter(bound, self.sample_indices[1])
            else:
                bound_filter = self._plan_pca_filter(bound, min(cycles for cycles, _ in options))
        elif bound and BYTE_REDUCTIONS[L1_DISTANCE].is_available:
            bound_filter = L1Filter(bound, self.sample_indices[2], gather_columns)
        # Measure the false positive rate: codes can be too coarse, for example if norms vary widely.
        if bound_filter:
            rows, start = self.sample_indices[0], max(len(tiles.b) // 2 - 1024, 0)
            columns = slice(start, min(start + 2048, len(tiles.b)))
            left, right = bound_filter.generate_candidates(rows, columns, threshold)
            scores = tiles.pair_scorer.score_indices(left, right)[0]
            is_match = apply_threshold(scores, threshold, tiles.measure.sign)
            false_positive_rate = np.count_nonzero(~is_match) / (len(rows) * (columns.stop - start))
            scoring_cycles = false_positive_rate * self.pass_rate_factor * self.candidate_cycles
            options.append((bound_filter.cycles_per_pair + scoring_cycles, bound_filter))
        return min(options, key=lambda option: option[0])[1]

    def _iterate_prefix_filters(self, threshold: float) -> Iterable[_Option]:
        (rows, columns, _), dimension = self.sample_indices, self.tiles.a.dimension
        for prefix in sorted({16 * (dimension * eighths // 128) for eighths in range(1, 8)} - {0}):
            prefix_filter = BruteForceFilter(self.tiles, prefix)
            distances = self.tiles.estimate_scores(rows[:64], columns, prefix_dimension=prefix)
            pass_rate = (distances <= threshold).mean() * self.pass_rate_factor
            yield prefix_filter.cycles_per_pair + pass_rate * self.candidate_cycles, prefix_filter

    def _plan_pca_filter(self, bound: DistanceBound, min_cost: float) -> CandidateGenerator | None:
        """Return the cheapest PCA filter, or None if none takes under `min_cost` cycles per pair."""
        rows, columns, fit_indices = self.sample_indices
        axes = compute_principal_axes(bound.transform_rows(1, fit_indices))
        estimate_cycles = FloatPcaFilter.estimate_cycles
        slack, refine_cycles = 0.0, self.candidate_cycles
        if use_int8 := BYTE_REDUCTIONS[INNER_PRODUCT].is_available:
            estimate_cycles, slack = Int8PcaFilter.estimate_cycles, Int8PcaFilter.RELATIVE_SLACK
            refine_cycles = Int8PcaFilter.REFINE_CYCLES * (1 + len(axes) / 384) / 2
        best_dimension, match_rate = None, self.compute_match_mask(bound.reference_threshold).mean()
        for dimension, pass_rate in estimate_pass_rates(bound, axes, rows, columns, slack):
            if (cost := estimate_cycles(dimension)) >= min_cost or dimension > _MAX_INT8_DIMENSION:
                break
            cost += (pass_rate - match_rate) * self.pass_rate_factor * refine_cycles
            if cost < min_cost:
                best_dimension, min_cost = dimension, cost
        if best_dimension is None:
            return None
        projection = Projection(bound, axes, best_dimension)
        if use_int8:
            return Int8PcaFilter(projection, columns, self.gather_columns)
        return FloatPcaFilter(projection)
