"""Models, texts and vectors for the GPU benchmarks. Nothing is downloaded.

SIMCUT_MODEL names a directory with all-MiniLM-L6-v2, and SIMCUT_TEXTS a file of a million texts,
which bench/corpus.py writes. Without them, the weights are random and the vectors synthetic.
"""

import functools
import os
import tempfile
from pathlib import Path

import torch
import transformers
from sentence_transformers import SentenceTransformer

import simcut
from inputs import generate_embeddings
from texts import generate_short_texts

HAS_REAL_INPUTS = "SIMCUT_MODEL" in os.environ and "SIMCUT_TEXTS" in os.environ
_CONFIGS = {
    "MiniLM": transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "MPNet": transformers.MPNetConfig(),
}
_DIRECTORY = tempfile.TemporaryDirectory()


@functools.cache
def get_model_directory(name):
    if name == "MiniLM" and HAS_REAL_INPUTS:
        return os.environ["SIMCUT_MODEL"]
    base_directory, directory = (
        str(Path(_DIRECTORY.name, name, part)) for part in ("base", "model")
    )
    tokenizer = transformers.BertTokenizer().train_new_from_iterator(
        generate_short_texts(8000), 30_000
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(_CONFIGS[name]).save_pretrained(base_directory)
    tokenizer.save_pretrained(base_directory)
    model = SentenceTransformer(base_directory, device="cpu")
    model.max_seq_length = 256
    model.save(directory, create_model_card=False)
    return directory


def load_corpus_texts(count):
    if HAS_REAL_INPUTS:
        return Path(os.environ["SIMCUT_TEXTS"]).read_text("utf-8").split("\n")[:count]
    return generate_short_texts(count)


@functools.cache
def load_corpus_vectors(count):
    if HAS_REAL_INPUTS:
        return simcut.embed(load_corpus_texts(count), get_model_directory("MiniLM"), cache=False)
    return generate_embeddings(count, 384)
