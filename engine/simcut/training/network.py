"""The tokenizer and the LSTM encoder, built from modules that sentence-transformers can load."""

import collections
import string
from typing import Any

import numpy as np
import tokenizers
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers.normalizers import NFC, BertNormalizer
from transformers import PreTrainedTokenizerFast

MAX_SEQUENCE_LENGTH = 256  # tokens
_MAX_WORD_COUNT = 50_000


def train_tokenizer(texts: list[str]) -> Any:
    """Return a word-level tokenizer for `texts` that splits unknown words into characters."""
    # Combining marks distinguish words in many scripts, so they are not stripped.
    normalizer = tokenizers.normalizers.Sequence([NFC(), BertNormalizer(strip_accents=False)])
    pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    word_counts = collections.Counter(
        word
        for text in texts
        for word, _ in pre_tokenizer.pre_tokenize_str(normalizer.normalize_str(text))
    )
    ascii_characters = string.ascii_lowercase + string.digits + string.punctuation
    alphabet = sorted({*"".join(word_counts), *ascii_characters})
    words = [word for word, _ in word_counts.most_common(_MAX_WORD_COUNT)]
    tokens = ["[PAD]", "[UNK]", *words, *alphabet, *(f"##{character}" for character in alphabet)]
    vocabulary = {token: token_id for token_id, token in enumerate(dict.fromkeys(tokens))}
    model = tokenizers.models.WordPiece(vocabulary, max_input_chars_per_word=MAX_SEQUENCE_LENGTH)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]")


def create_network(tokenizer: Any, embedding_dimension: int, hidden_dimension: int) -> Any:
    weights = torch.empty(len(tokenizer), embedding_dimension).uniform_(-0.05, 0.05)
    embeddings = modules.WordEmbeddings(
        tokenizer, weights, update_embeddings=True, max_seq_length=MAX_SEQUENCE_LENGTH
    )
    lstm = modules.LSTM(embedding_dimension, hidden_dimension, bidirectional=False)
    pooling = modules.Pooling(hidden_dimension, "lasttoken")
    return SentenceTransformer(modules=[embeddings, lstm, pooling], device="cpu")


def compute_final_states(network: Any, token_ids: np.ndarray, lengths: np.ndarray) -> Any:
    """Return the LSTM state at each sequence's last token, or zeros for an empty sequence.

    Right padding cannot affect earlier states of a unidirectional LSTM, so packing is unnecessary.
    """
    device = network.device
    states = network[1].encoder(network[0].emb_layer(torch.from_numpy(token_ids).to(device)))[0]
    ends = torch.from_numpy(lengths).to(device)
    return states[torch.arange(len(ends), device=device), ends - 1] * (ends > 0)[:, None]
