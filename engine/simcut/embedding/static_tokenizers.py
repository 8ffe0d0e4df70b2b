"""Text status for static models, whose tokenizers lack the Hugging Face interface."""

import json
import re
import string
from typing import Any

import tokenizers
from transformers import PreTrainedTokenizerFast

from simcut.core.text_status import BLANK, create_partial_status
from simcut.embedding.encoders import TokenizedTexts, measure_characters
from simcut.embedding.tokenization import TextTokenizer

_NEGATION = re.compile(r"no|nor|not|none|never|cannot|.*n't")  # stop words that change the meaning


class WordTokenizer:
    """Wraps the tokenizer of word vectors such as GloVe, which drops out-of-vocabulary words."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.stop_words = tokenizer, set(tokenizer.stop_words)
        self.stop_words -= {word for word in self.stop_words if _NEGATION.fullmatch(word)}

    def tokenize_texts(self, texts: list[str], prompt: str) -> TokenizedTexts:
        tokenized, stop_words = measure_characters(texts, prompt), self.stop_words
        word_lists = [text.split() for text in texts]
        known_words = set(filter(self.tokenizer.tokenize, set().union(*word_lists)))
        for row, words in enumerate(word_lists):
            dropped = (
                word.strip(string.punctuation).lower() for word in words if word not in known_words
            )
            if known_words.isdisjoint(words):
                tokenized.text_status[row] = BLANK
            elif description := " ".join(
                word for word in dropped if word and word not in stop_words
            ):
                tokenized.text_status[row] = create_partial_status(None, description, True)
        return tokenized


def wrap_static_tokenizer(tokenizer: Any) -> TextTokenizer | WordTokenizer | None:
    if not isinstance(tokenizer, tokenizers.Tokenizer):
        return WordTokenizer(tokenizer) if hasattr(tokenizer, "stop_words") else None
    definition = json.loads(tokenizer.to_str()) | {"post_processor": None}  # no special tokens
    model, truncation = definition["model"], tokenizer.truncation or {}
    unknown_id = model.get("unk_id")  # Unigram has an id, and the other models a token
    wrapper = PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(definition)),
        unk_token=model.get("unk_token")
        if unknown_id is None
        else tokenizer.id_to_token(unknown_id),
        truncation_side=truncation.get("direction", "right"),
    )
    return TextTokenizer(wrapper, truncation.get("max_length", 1 << 30))
