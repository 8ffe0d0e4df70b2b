"""Baseline for `simcut mine`: python mine.py TEXTS THRESHOLD OUTPUT_CSV"""

import sys
from pathlib import Path

import numpy as np
import pandas
from scipy import sparse
from sentence_transformers import SentenceTransformer
from sklearn.neighbors import radius_neighbors_graph

texts = np.array(Path(sys.argv[1]).read_text("utf-8").splitlines(), object)
vectors = SentenceTransformer("all-MiniLM-L6-v2").encode(texts.tolist())
# For unit vectors this radius equals the cosine threshold, and Euclidean is the fastest metric here.
graph = radius_neighbors_graph(vectors, (2 - 2 * float(sys.argv[2])) ** 0.5, n_jobs=-1)
left, right = sparse.triu(graph, 1).nonzero()
columns = {"left": left, "right": right, "score": np.vecdot(vectors[left], vectors[right])}
pandas.DataFrame(columns | {"a": texts[left], "b": texts[right]}).to_csv(sys.argv[3], index=False)
