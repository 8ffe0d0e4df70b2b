"""CPU cross-encoder scoring, compared with `CrossEncoder.predict` at its best batch size."""

import functools
import timeit
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import CrossEncoder

import simcut
from harness import Runner, define_job
from simcut.embedding.model_sources import locate_cross_encoder
from simcut.verification.cross_encoder import NLI_MODEL, CrossEncoderModel
from simcut.verification.cross_encoder_heads import read_head
from simcut.verification.cross_encoder_inputs import has_conflicting_literals, trim_shared_text
from texts import generate_short_texts

REFERENCE, RERANKER = "`CrossEncoder.predict`", "cross-encoder/ms-marco-MiniLM-L6-v2"
BATCH_SIZES = 8, 16, 32


def create_reference(name, pairs):
    """Return a function that computes the logits of `pairs`, in batches sorted by token count."""
    model = CrossEncoder(name, device="cpu", activation_fn=torch.nn.Identity())

    def predict_logits(size):
        order = np.argsort([*map(len, model.tokenizer([*map(list, pairs)])["input_ids"])])
        batches = ([pairs[row] for row in order[i : i + size]] for i in range(0, len(pairs), size))
        logits = np.concatenate([model.predict(batch, batch_size=size) for batch in batches])
        return logits.reshape(len(pairs), -1)[np.argsort(order)]

    candidates = [functools.partial(predict_logits, size) for size in BATCH_SIZES]
    return min(candidates, key=lambda run: timeit.timeit(run, number=1))


def assert_close(expected, actual):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def create_pass_benchmark(name, pair_count):
    @define_job(f"Run {name} on {pair_count:,} ordered pairs", assert_close, {REFERENCE: 2})
    def prepare():
        texts = generate_short_texts(2 * pair_count)
        pairs = list(zip(texts[::2], texts[1::2], strict=True))
        runner = CrossEncoderModel(name, None, {"device": "cpu"}).runner

        def compute_logits():
            return runner.compute_logits(pairs, runner.measure_pairs(pairs)[0], lambda _: None)

        return {
            "simcut": Runner(compute_logits, np.asarray, rounds=2),
            REFERENCE: Runner(create_reference(name, pairs), np.asarray, rounds=2),
        }

    return prepare


test_nli_passes = create_pass_benchmark(NLI_MODEL, 128)
test_reranker_passes = create_pass_benchmark(RERANKER, 256)


@define_job("Verify 120 example pairs with `nli`", assert_close, {REFERENCE: 2})
def test_verified_pairs():
    examples = simcut.read_pairs(Path(__file__).parents[1] / "examples/pairs.tsv")
    first, second = examples.first[:120], examples.second[:120]
    pairs = [*map(trim_shared_text, first, second)]
    model = CrossEncoderModel("nli", None, {"device": "cpu", "cache": False})

    def combine_directions(logits):
        head = read_head(locate_cross_encoder(NLI_MODEL))
        probabilities = head.compute_probabilities(logits.reshape(2, len(pairs), -1))
        return np.where([has_conflicting_literals(*pair) for pair in pairs], 0, probabilities)

    reference = create_reference(NLI_MODEL, pairs + [pair[::-1] for pair in pairs])
    return {
        "simcut": Runner(lambda: model.score_text_pairs(first, second), np.asarray, rounds=2),
        REFERENCE: Runner(reference, combine_directions, rounds=2),
    }
