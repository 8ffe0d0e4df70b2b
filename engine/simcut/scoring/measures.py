"""The table of measures, shared by the API, the command line and the tests."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from simcut.core.errors import InputError, make_unknown_name_error
from simcut_kernels import codes

SIMILARITY, DISTANCE = 1, -1
# For precomputed scores, whose measure is unknown.
SCORE_KIND_SIGNS = {"similarity": SIMILARITY, "distance": DISTANCE}

# The inequalities that joins can prune with. `neighbors/filters/bounds.py` states each one.
Bound = Literal["cosine", "pearson", "dot", "dice", "jaccard", "minkowski", "hamming"]


@dataclass(frozen=True)
class Measure:
    name: str
    code: int
    sign: int  # sign × score is higher for a closer pair
    bound: Bound | None  # must hold for every match; None selects the brute-force filter
    order: float = 3.0  # p of the Lp norm, for the Minkowski family

    def to_dissimilarity(self, scores: Any) -> Any:
        """Return the distance of `scores` from the score of identical vectors. Undefined for dot."""
        return scores if self.sign == DISTANCE else 1 - scores

    def is_equivalent(self, other: "Measure") -> bool:
        """Return whether both compute the same score, as `minkowski:2` and `euclidean` do."""
        return self.code == other.code and (
            self.code != codes.MINKOWSKI or self.order == other.order
        )


MEASURES = {
    measure.name: measure
    for measure in (
        Measure("cosine", codes.COSINE, SIMILARITY, bound="cosine"),
        Measure("dot", codes.DOT, SIMILARITY, bound="dot"),
        Measure("pearson", codes.PEARSON, SIMILARITY, bound="pearson"),
        Measure("dice", codes.DICE, SIMILARITY, bound="dice"),
        Measure("jaccard", codes.JACCARD, SIMILARITY, bound="jaccard"),
        Measure("euclidean", codes.EUCLIDEAN, DISTANCE, bound="minkowski", order=2.0),
        Measure("manhattan", codes.MANHATTAN, DISTANCE, bound="minkowski", order=1.0),
        Measure("minkowski", codes.CUBIC, DISTANCE, bound="minkowski", order=3.0),
        Measure("canberra", codes.CANBERRA, DISTANCE, bound=None),
        Measure("hamming", codes.HAMMING, DISTANCE, bound="hamming"),
    )
}

_CODE_BY_ORDER = {
    1: codes.MANHATTAN,
    2: codes.EUCLIDEAN,
    3: codes.CUBIC,
    float("inf"): codes.CHEBYSHEV,
}


def find_measure(name: str) -> Measure:
    """Return the measure for a name such as `cosine` or `minkowski:1.5`."""
    if isinstance(name, str) and name in MEASURES:
        return MEASURES[name]
    family, _, order_text = str(name).partition(":")
    if family != "minkowski":
        raise make_unknown_name_error("measure", name, MEASURES)
    try:
        order = float(order_text)
    except ValueError:
        order = 0.0
    if not order >= 1:
        raise InputError(f"The order in measure={name!r} must be a number >= 1, or inf.")
    code = _CODE_BY_ORDER.get(order, codes.MINKOWSKI)
    return Measure(name, code, DISTANCE, None if code == codes.CHEBYSHEV else "minkowski", order)


def find_measures(names: str | Iterable[str] | None) -> list[Measure]:
    """Return the named measures without duplicates, or every measure if `names` is None."""
    if names is None:
        return list(MEASURES.values())
    measures = list(dict.fromkeys(map(find_measure, [names] if isinstance(names, str) else names)))
    if not measures:
        raise InputError(f"measures is empty. Choose from: {', '.join(MEASURES)}.")
    return measures


def get_measure_sign(measure: str | None) -> int:
    """Return the sign for a measure name, `similarity` or `distance`. None is a similarity."""
    if measure is None:
        return SIMILARITY
    return SCORE_KIND_SIGNS.get(measure) or find_measure(measure).sign


def apply_threshold(scores: Any, threshold: float, sign: int) -> Any:
    """Return the mask of `scores` that match. The threshold is inclusive."""
    return scores >= threshold if sign == SIMILARITY else scores <= threshold


def format_condition(measure: str, threshold: float, digits: int = 4) -> str:
    """Format the match condition, for example `cosine >= 0.8`."""
    # Do not round to 1, which would mean that only identical vectors match.
    while digits < 17 and float(f"{threshold:.{digits}g}") == 1 != threshold:
        digits += 2
    name = "score" if measure in SCORE_KIND_SIGNS else measure
    return (
        f"{name} {'>=' if get_measure_sign(measure) == SIMILARITY else '<='} {threshold:.{digits}g}"
    )
