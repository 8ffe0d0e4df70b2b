"""Integer codes that select a formula in a kernel. Importing this module does not import Numba."""

# Measures. CUBIC is Minkowski of order 3, CHEBYSHEV of order inf, and MINKOWSKI of any other order.
COSINE, DOT, PEARSON, DICE, JACCARD, EUCLIDEAN, MANHATTAN, CUBIC, CANBERRA, HAMMING = range(10)
CHEBYSHEV, MINKOWSKI = 10, 11
FUSED = tuple(range(10))  # the measures that one pass of the pair kernel computes together

ACCURACY, BALANCED_ACCURACY, PRECISION, RECALL, SPECIFICITY, F1, MCC = range(7)
