"""Differentiable torch implementations of the measures, and the network's output layer."""

import math
from typing import Any

import torch

from simcut.core.errors import InputError
from simcut.scoring.measures import Measure
from simcut_kernels import codes

_SIGN_TEMPERATURE = 0.5  # of the tanh relaxation of sign(x), relative to the row's RMS
_NORM_ORDERS = {codes.MANHATTAN: 1, codes.EUCLIDEAN: 2, codes.CUBIC: 3, codes.CHEBYSHEV: math.inf}


def _divide_safely(numerator: Any, denominator: Any) -> Any:
    """Divide by 1 where `denominator` is 0, which keeps values and gradients finite."""
    return numerator / torch.where(denominator > 0, denominator, 1)


def _compute_soft_signs(x: Any) -> Any:
    rms = x.detach().square().mean(dim=1, keepdim=True).sqrt()
    return torch.tanh(_divide_safely(x, _SIGN_TEMPERATURE * rms))


def compute_scores(measure: Measure, a: Any, b: Any) -> Any:
    """Return the scores of `score_pairs` for tensors `a` and `b` of shape (n_pairs, dimension)."""
    code, norm = measure.code, torch.linalg.vector_norm
    if code == codes.PEARSON:
        a, b = a - a.mean(dim=1, keepdim=True), b - b.mean(dim=1, keepdim=True)
    inner_products, differences = (a * b).sum(dim=1), a - b
    if code in (codes.COSINE, codes.PEARSON):
        return _divide_safely(inner_products, norm(a, dim=1) * norm(b, dim=1))
    if code == codes.DOT:
        return inner_products
    if code == codes.DICE:
        return _divide_safely(2 * inner_products, (a * a + b * b).sum(dim=1))
    if code == codes.JACCARD:
        l1_norm_sum, l1_distance = (a.abs() + b.abs()).sum(dim=1), norm(differences, 1, dim=1)
        return _divide_safely(l1_norm_sum - l1_distance, l1_norm_sum + l1_distance)
    if code == codes.CANBERRA:
        return _divide_safely(differences.abs(), a.abs() + b.abs()).sum(dim=1)
    if code == codes.HAMMING:  # straight-through estimator: exact value, gradient of the relaxation
        relaxed = (_compute_soft_signs(a) - _compute_soft_signs(b)).abs().mean(dim=1) / 2
        return ((a > 0) != (b > 0)).to(a.dtype).mean(dim=1) + (relaxed - relaxed.detach())
    order = measure.order if code == codes.MINKOWSKI else _NORM_ORDERS.get(code)
    if order is None:
        raise InputError(
            f"measure={measure.name!r} (--measure) has no torch implementation. "
            "Pass another measure, or a function of two tensors."
        )
    scale = differences.detach().abs().amax(dim=1, keepdim=True)  # prevents underflow of the powers
    return scale[:, 0] * norm(_divide_safely(differences, scale), order, dim=1)


def check_predictions(predictions: Any, pair_count: int) -> Any:
    """Validate the output of a `measure` that is a function."""
    if (shape := getattr(predictions, "shape", None)) != (pair_count,):
        actual = type(predictions).__name__ if shape is None else f"shape {tuple(shape)}"
        raise InputError(f"measure must return a tensor of shape ({pair_count},); got {actual}.")
    return predictions


class SimilarityHead(torch.nn.Module):  # type: ignore[misc]
    """Outputs exp(-dissimilarity / scale) with a learned scale, or the unchanged dot product."""

    def __init__(self, measure: Measure) -> None:
        super().__init__()
        self.measure, self.log_scale = measure, torch.nn.Parameter(torch.zeros(()))

    def initialize_scale(self, a: Any, b: Any) -> None:
        """Set the scale so that the mean dissimilarity maps to exp(-0.5), in any measure's units."""
        dissimilarities = self.measure.to_dissimilarity(compute_scores(self.measure, a, b))
        self.log_scale.data = (2 * dissimilarities.detach().mean().clamp(min=1e-6)).log()

    def forward(self, a: Any, b: Any) -> Any:
        scores = compute_scores(self.measure, a, b)
        if self.measure.code == codes.DOT:
            return scores
        return (-self.measure.to_dissimilarity(scores) / self.log_scale.exp()).exp()
