import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax

from simcut import InputError
from simcut.embedding import cpu_fusion
from simcut.verification import cross_encoder_runner
from simcut.verification.cross_encoder import CrossEncoderModel
from simcut.verification.cross_encoder_cpu import PackedClassifier
from simcut.verification.cross_encoder_inputs import has_conflicting_literals, trim_shared_text
from simcut.verification.cross_encoder_runner import CrossEncoderRunner

NLI_LABELS = ["neutral", "CONTRADICTION", "entailment"]
SYSTEM_PROMPT = "You are a helpful assistant for an online shop. Answer briefly and politely."
DEBERTA_OPTIONS = {
    "relative_attention": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 8,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "pooler_hidden_size": 32,
}


@pytest.fixture(scope="module")
def pairs(tiny_cross_encoder, examples):
    """Two lists of texts of different lengths, with no unknown token and no number."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_cross_encoder)
    texts = [
        text
        for text in dict.fromkeys((examples / "corpus.txt").read_text().splitlines())
        if "[UNK]" not in tokenizer.tokenize(text) and not any(map(str.isdigit, text))
    ]
    return texts[:20], texts[40:60]


@pytest.fixture
def save_model(tiny_cross_encoder, tmp_path):
    """Returns a function that saves an untrained classifier, and returns it with its directory."""

    def save_classifier(labels, model_type="bert", **options):
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_cross_encoder)
        config = transformers.AutoConfig.for_model(
            model_type,
            vocab_size=len(tokenizer),
            pad_token_id=0,
            id2label=dict(enumerate(labels)),
            label2id={name: index for index, name in enumerate(labels)},
            **{"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2},
            **{"intermediate_size": 48, "type_vocab_size": 2, "max_position_embeddings": 64},
            **options,
        )
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
        for name, weights in model.named_parameters():  # the default biases are 0
            weights.data.normal_(
                float("Norm.weight" in name), 0.5 if "classifier" in name else 0.25
            )
        for item in model, tokenizer:
            item.save_pretrained(tmp_path / "model")
        return str(tmp_path / "model")

    return save_classifier


@pytest.fixture
def passes(monkeypatch):
    """The ordered pairs that a model has run on."""
    recorded, compute_logits = [], CrossEncoderRunner.compute_logits

    def record_pairs(self, pairs, *arguments):
        recorded.extend(pairs)
        return compute_logits(self, pairs, *arguments)

    monkeypatch.setattr(CrossEncoderRunner, "compute_logits", record_pairs)
    return recorded


def load_model(name, **options):
    return CrossEncoderModel(name, None, {"cache": False, "device": "cpu", **options})


def compute_reference_logits(directory, first, second):
    """Return the logits of both orders from transformers, with shape (2, pair_count, class_count)."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    features = tokenizer(first + second, second + first, padding=True, return_tensors="pt")
    with torch.no_grad():
        return model(**features).logits.double().numpy().reshape(2, len(first), -1)


def wrap_in_chat(text):
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": text}]
    return json.dumps({"messages": messages, "temperature": 0.2})


@pytest.mark.parametrize(
    ("model_type", "options", "is_packed"),
    [
        ("bert", {}, True),
        ("roberta", {}, True),
        ("electra", {"embedding_size": 32}, True),
        ("deberta-v2", DEBERTA_OPTIONS, True),
        ("deberta-v2", DEBERTA_OPTIONS | {"conv_kernel_size": 3}, False),
        ("bert", {"hidden_act": "relu"}, False),
    ],
)
def test_scores_match_transformers(model_type, options, is_packed, save_model, pairs):
    model = load_model(directory := save_model(["score"], model_type, **options))
    expected = expit(compute_reference_logits(directory, *pairs).mean(0)[:, 0])
    np.testing.assert_allclose(model.score_text_pairs(*pairs), expected, atol=1e-5)
    assert np.ptp(expected) > 1e-3
    assert isinstance(model.runner.optimized_forward, PackedClassifier) == is_packed


def test_inaccurate_linear_layers_are_rejected(save_model, pairs, monkeypatch):
    monkeypatch.setattr(cpu_fusion.PackedLinear, "forward", lambda self, x: x @ self.weight.T)
    cross_encoder_runner._load_runner.cache_clear()
    model = load_model(directory := save_model(["score"]))
    expected = expit(compute_reference_logits(directory, *pairs).mean(0)[:, 0])
    np.testing.assert_allclose(model.score_text_pairs(*pairs), expected, atol=1e-5)
    assert model.runner.optimized_forward is None


@pytest.mark.parametrize(
    ("labels", "sign"), [(["LABEL_0", "LABEL_1"], 1), (["duplicate", "not_duplicate"], -1)]
)
def test_two_class_head_scores_the_positive_class(labels, sign, save_model, pairs):
    logits = compute_reference_logits(directory := save_model(labels), *pairs).mean(0)
    expected = expit(sign * (logits[:, 1] - logits[:, 0]))
    np.testing.assert_allclose(load_model(directory).score_text_pairs(*pairs), expected, atol=1e-5)


def test_nli_head_skips_only_passes_that_cannot_change_the_score(save_model, pairs, passes):
    directory = save_model(NLI_LABELS)
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    classifier.classifier.bias.data -= torch.tensor(
        compute_reference_logits(directory, *pairs)
    ).mean((0, 1))
    for weights in classifier.classifier.parameters():  # spreads the pairs over all three classes
        weights.data *= 8
    classifier.save_pretrained(directory)
    _, contradiction, entailment = softmax(compute_reference_logits(directory, *pairs), 2).T
    expected = expit(logit(entailment).mean(1) + 1) * (1 - contradiction).prod(1)
    expected[expected < 0.01] = 0
    np.testing.assert_allclose(load_model(directory).score_text_pairs(*pairs), expected, atol=1e-4)
    assert 20 < len(passes) < 40
    assert expected.max() > 0.5


def test_scores_are_symmetric_and_independent_of_batch_and_thread(tiny_cross_encoder, pairs):
    model, (first, second) = load_model(tiny_cross_encoder), pairs
    expected = model.score_text_pairs(first, second)
    np.testing.assert_array_equal(model.score_text_pairs(second, first), expected)
    with ThreadPoolExecutor(3) as pool:
        scores = [*pool.map(lambda a, b: model.score_text_pairs([a], [b])[0], first, second)]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert expected.dtype == np.float64
    assert model.score_text_pairs([], []).shape == (0,)


def test_identical_and_repeated_pairs_need_no_pass(tiny_cross_encoder, passes):
    first, second = ["my order", "🦩", "my card"], ["my card", "🦩", "my order"]
    scores = load_model(tiny_cross_encoder).score_text_pairs(first, second)
    assert scores[0] == scores[2] < scores[1] == 1
    assert passes == [("my card", "my order"), ("my order", "my card")]


def test_cached_call_needs_no_torch(tiny_cross_encoder, pairs, tmp_path, run_python, passes):
    model = load_model(tiny_cross_encoder, cache=tmp_path, prompt="my ", precision="float16")
    model.score_text_pairs(pairs[0][:5], pairs[1][:5])
    scores = model.score_text_pairs(*pairs)
    assert len(passes) == 40
    expected = expit(compute_reference_logits(tiny_cross_encoder, *pairs).mean(0)[:, 0])
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    script = f"""
import sys
from simcut.verification.cross_encoder import CrossEncoderModel
model = CrossEncoderModel({tiny_cross_encoder!r}, {model.revision!r}, {{"cache": "."}})
print(model.score_text_pairs(*{pairs[::-1]!r}).tolist())
assert "torch" not in sys.modules"""
    assert json.loads(run_python(script)) == scores.tolist()


def test_changed_model_has_another_revision_and_no_cache_hits(save_model, pairs, tmp_path):
    model = load_model(directory := save_model(["no", "yes"]), cache=tmp_path)
    scores, unloaded = model.score_text_pairs(*pairs), load_model(directory, cache=False)
    save_model(["yes", "no"])
    with pytest.raises(InputError, match="is required"):
        unloaded.score_text_pairs(*pairs)
    with pytest.raises(InputError, match=f"revision '{model.revision}' is required"):
        CrossEncoderModel(directory, model.revision, {})
    changed_scores = load_model(directory, cache=tmp_path).score_text_pairs(*pairs)
    np.testing.assert_allclose(changed_scores, 1 - scores, atol=1e-5)


@pytest.mark.parametrize("model_type", ["bert", "roberta"])
def test_unread_differences_never_match(model_type, save_model, tmp_path):
    model = load_model(save_model(["score"], model_type), cache=tmp_path)
    word_count = 59 + (model_type == "bert")  # fills the position table, with 4 other tokens
    unreadable = [
        ("my " * (word_count + 1), "card"),
        ("my " * 100, "your " * 100),
        ("my order 👍", "my order 👎"),
        ("my order 👎", "my order"),
        ("好", "坏"),
        ("", "my order"),
    ]
    readable = [("my " * word_count, "card"), ("👍 my order", "👍 my card")]
    for _ in "computed", "cached":
        with pytest.warns(UserWarning, match="rejects pairs that it cannot read"):
            scores = model.score_text_pairs(*zip(*unreadable, *readable, strict=True))
        assert (scores > 0).tolist() == [False] * len(unreadable) + [True] * len(readable)


def test_difference_past_the_token_limit_is_read(tiny_cross_encoder):
    texts = [
        [prefix + text for prefix in ("", "my order is late. " * 30)] for text in ("order", "card")
    ]
    scores = load_model(tiny_cross_encoder).score_text_pairs(*texts)
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)
    assert scores[0] > 0


def test_out_of_memory_halves_the_batch(tiny_cross_encoder, pairs, monkeypatch):
    model = load_model(tiny_cross_encoder)
    expected, forward = model.score_text_pairs(*pairs), model.runner.optimized_forward

    def run_small_batch(features):
        if len(features["input_ids"]) > 2:
            raise torch.OutOfMemoryError
        return forward(features)

    monkeypatch.setattr(model.runner, "optimized_forward", run_small_batch)
    monkeypatch.setattr("simcut.embedding.batch_execution.get_thread_count", lambda: 1 << 20)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 << 20)  # selects the sequential path
    np.testing.assert_allclose(model.score_text_pairs(*pairs), expected, atol=1e-5)


def test_unsupported_models_raise_input_error(save_model, tiny_model, tiny_cross_encoder):
    with pytest.raises(InputError, match=r"verifier=.* is not a cross-encoder"):
        load_model(tiny_model)
    with pytest.raises(InputError, match=r"has 3 classes, \['sad', 'calm', 'happy'\]"):
        load_model(save_model(["sad", "calm", "happy"]))
    with pytest.raises(InputError, match="device='cuda:99'"):
        load_model(tiny_cross_encoder, device="cuda:99").score_text_pairs(["yes"], ["no"])


def test_custom_code_never_runs(tiny_cross_encoder, tmp_path):
    directory = Path(shutil.copytree(tiny_cross_encoder, tmp_path / "model"))
    config = json.loads((directory / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "custom_code.Config"}}
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "custom_code.py").write_text("import sys; sys.has_run_custom_code = True")
    with pytest.raises(InputError, match="custom code, which a verifier never runs"):
        load_model(str(directory), trust_remote_code=True).score_text_pairs(["yes"], ["no"])
    assert not hasattr(sys, "has_run_custom_code")


@pytest.mark.parametrize(
    "template",
    [
        wrap_in_chat,
        f"{SYSTEM_PROMPT} Customer: {{}}".format,
        f"Hello,\n{{}}\n{SYSTEM_PROMPT}".format,
        f"<system>{SYSTEM_PROMPT}</system><user>{{}}</user>".format,
    ],
)
def test_trimming_removes_the_template_and_keeps_the_sentence(template):
    texts = "Is it safe for cats?", "Is it not safe for cats?"
    assert trim_shared_text(*map(template, texts)) == texts
    assert trim_shared_text(*(short := [f"Hi. {text}" for text in texts])) == tuple(short)


@given(*[st.text("ab. \n。", max_size=12)] * 4)
def test_trimming_removes_only_shared_text(prefix, first, second, suffix):
    first, second = (prefix * 20 + text + suffix * 20 for text in (first, second))
    left, right = trim_shared_text(first, second)
    assert any(
        first.startswith(left, start)
        and first[:start] + right + first[start + len(left) :] == second
        for start in range(len(first) + 1)
    )
    assert (left, right) == (first, second) or (left.strip() and right.strip())


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Refund ticket 7731", "A refund for ticket 7713", True),
        ("Send $1200", "Send $12,000", True),
        ("Done 😀", "Done 😡", True),
        ("Done 😀", "😀 Finished™", False),
        ("1,200 euros", "1200 euros", False),
        ("Call 555-0142", "Call 5550142", False),
        ("1.5 million", "1,500,000", False),
        ("Order 7731", "Order 7731 from 2024", False),
    ],
)
def test_conflicting_literals(first, second, expected):
    assert has_conflicting_literals(first, second) == expected
    assert has_conflicting_literals(second, first) == expected


@pytest.mark.usefixtures("minilm")  # skips the test where hub models are unavailable
def test_nli_rejects_minimal_edits_and_accepts_paraphrases():
    non_matches = [
        ("Which plants are safe for cats?", "Which plants are not safe for cats?"),
        ("How can I increase my credit limit?", "How can I decrease my credit limit?"),
        ("Cancel order 48213", "Cancel order 48231"),
        ("£50 was declined", "£500 was declined"),
        ("Refund ticket 7731 please", "Please give me a refund for ticket 7713"),
        ("Convert 50 euros to dollars", "Convert 50 dollars to euros"),
        (wrap_in_chat("Tell me a riddle"), wrap_in_chat("How long do I boil an egg?")),
    ]
    matches = [
        ("How can I increase my credit limit?", "How do I raise my credit limit?"),
        ("Cancel order 48213", "Please cancel my order number 48213"),
        ("How do I change my email address?", "I need to update my email address"),
        (wrap_in_chat("Tell me a joke"), wrap_in_chat("Can you tell me a joke?")),
    ]
    scores = load_model("nli").score_text_pairs(*zip(*non_matches, *matches, strict=True))
    assert (scores >= 0.5).tolist() == [False] * len(non_matches) + [True] * len(matches)
