"""Create the real embeddings for the mining, index and cluster benchmarks from two dictionaries.

apt-get install wordnet-base dict-gcide
python bench/corpus.py DIRECTORY    # then run the benchmarks with SIMCUT_VECTORS=DIRECTORY
"""

import gzip
import random
import re
import sys
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

import simcut


def shuffle_unique(texts):
    unique_texts = list(dict.fromkeys(texts))
    random.Random(0).shuffle(unique_texts)
    return unique_texts


def load_dictionary_texts():
    """Return a million texts: WordNet glosses and examples, GCIDE clauses, then GCIDE 8-grams."""
    glosses = (
        gloss.strip(' "')
        for word_class in ("noun", "verb", "adj", "adv")
        for line in Path(f"/usr/share/wordnet/data.{word_class}").read_text("latin1").splitlines()
        if "|" in line and line[0] != " "
        for gloss in line.split("|", 1)[1].split(";")
    )
    gcide = gzip.decompress(Path("/usr/share/dictd/gcide.dict.dz").read_bytes()).decode("latin1")
    gcide = re.sub(r"\[[^\]]*\]|\\[^\\]*\\", "", gcide)
    clauses, words = (text.split() for text in re.split(r"[;.,:]\s|\n\n", gcide)), gcide.split()
    sources = (
        (gloss for gloss in glosses if len(gloss.split()) >= 3),
        (" ".join(clause) for clause in clauses if 2 <= len(clause) <= 30),
        (" ".join(words[start : start + 8]) for start in range(0, len(words), 8)),
    )
    texts = dict.fromkeys(text for source in sources for text in shuffle_unique(source))
    return list(texts)[:1_000_000]


def embed_normalized(texts, model_name):
    vectors = simcut.embed(texts, SentenceTransformer(model_name).bfloat16())  # bfloat16 for speed
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    output_directory, corpus = Path(sys.argv[1]), load_dictionary_texts()
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / "texts.txt").write_text("\n".join(corpus), "utf-8")  # for SIMCUT_TEXTS
    mpnet_vectors = embed_normalized(corpus[:100_000], "all-mpnet-base-v2")
    np.save(output_directory / "mpnet100k.npy", mpnet_vectors)
    minilm_vectors = embed_normalized(corpus, "all-MiniLM-L6-v2")
    np.save(output_directory / "minilm100k.npy", minilm_vectors[:100_000])
    np.save(output_directory / "minilm1m.npy", np.random.default_rng(0).permutation(minilm_vectors))
