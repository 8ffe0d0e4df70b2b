import copy
import importlib.util
import random

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import simcut
from simcut import InputError, train
from simcut.embedding.model_sources import locate_cross_encoder
from simcut.training import base_models, model_directory, step_cost
from simcut.training.trained_pairs import find_trained_pairs
from simcut.verification.cross_encoder import CrossEncoderModel

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
NLI_LABELS = {"id2label": {0: "neutral", 1: "contradiction", 2: "ENTAILMENT"}}
OPTIONS = {"epochs": 1, "batch_size": 40, "device": "cpu"}


@pytest.fixture(autouse=True)
def _train_in_float32(monkeypatch):
    monkeypatch.setattr("simcut.training.pair_losses.has_native_bfloat16", lambda _: False)


@pytest.fixture(scope="module")
def nli_directory(tiny_model, tmp_path_factory):
    """An untrained two-layer classifier with NLI labels."""
    directory = tmp_path_factory.mktemp("nli")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), num_hidden_layers=2, initializer_range=0.2, **SIZES, **NLI_LABELS
    )
    config.label2id = {label: index for index, label in config.id2label.items()}
    torch.manual_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def make_pairs(pair_count=100, seed=0, **columns):
    """Return distinct pairs that match unless the second text contains "not"."""
    rng = np.random.default_rng(seed)
    words = ["my", "order", "the", "is", "a", "password", "can", "how", "to", "app", "i", "for"]
    first, second = ([" ".join(rng.choice(words, 5)) for _ in range(pair_count)] for _ in range(2))
    labels = np.arange(pair_count) % 2 == 0
    second = [
        text + " not" * (0 if label else 4) for text, label in zip(second, labels, strict=True)
    ]
    return simcut.Pairs(first, second, labels, **columns)


@pytest.fixture(scope="module")
def cross_encoder(nli_directory, tmp_path_factory):
    """The result of fine-tuning on `make_pairs(200)`, and the path of the held-out pairs."""
    directory = tmp_path_factory.mktemp("trained")
    options = OPTIONS | {"epochs": 5, "learning_rate": 0.005, "batch_size": 16, "frozen_layers": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("simcut.training.pair_losses.has_native_bfloat16", lambda _: False)
        patch.chdir(directory)
        training = train(
            make_pairs(200), "model", base_model=nli_directory, test_out="test.csv", **options
        )
    assert {path.name for path in directory.iterdir()} == {"model", "test.csv"}
    return training, directory / "test.csv"


def test_verifier_reproduces_validation_loss_and_classifies_held_out_pairs(cross_encoder):
    (training, test_path), pairs = cross_encoder, make_pairs(200)
    verifier, rows = CrossEncoderModel(training.model, None, {}), training.validation_rows
    errors = verifier.score_text_pairs(pairs.first, pairs.second) - pairs.labels
    assert np.mean(errors[rows] ** 2) == pytest.approx(min(training.validation_losses), abs=1e-4)
    test = simcut.read_pairs(test_path)
    predictions = verifier.score_text_pairs(test.first, test.second) >= 0.5
    assert np.mean(predictions == test.labels) > 0.9
    probabilities = CrossEncoder(training.model).predict(
        [*zip(test.first, test.second, strict=True)]
    )
    assert np.mean((probabilities >= 0.5) == test.labels) > 0.9


def test_digests_identify_training_pairs_in_either_order(cross_encoder, tiny_model, tmp_path):
    (training, test_path), pairs = cross_encoder, make_pairs(200)
    is_held_out = np.isin(pairs.first, simcut.read_pairs(test_path).first)
    assert is_held_out.sum() == 40
    assert not is_held_out[training.validation_rows].any()
    is_held_out[training.validation_rows] = True
    variants = pairs.second, [f" {text.upper()}" for text in pairs.first]
    directory = test_path.with_name("model")
    np.testing.assert_array_equal(find_trained_pairs(directory, *variants), ~is_held_out)
    text = pairs.first[np.argmin(is_held_out)].encode()
    assert not any(text in path.read_bytes() for path in directory.rglob("*.*"))

    train(make_pairs(20, seed=1), tmp_path, base_model=directory, **OPTIONS)
    np.testing.assert_array_equal(find_trained_pairs(tmp_path, *variants), ~is_held_out)


def test_compare_rejects_training_pairs_and_accepts_held_out_pairs(cross_encoder, tiny_model):
    (training, test_path), pairs = cross_encoder, make_pairs(200)
    options = {"models": tiny_model, "verifiers": [training.model], "n_resamples": 99}
    for arguments, message in [
        ({"pairs": pairs}, r"trained on 128 of the 200 rows of pairs.*--test-out"),
        ({"pairs": test_path, "test": pairs}, "rows of test"),
        ({"pairs": pairs, "test": test_path, "min_precision": 0.8}, "rows of pairs"),
    ]:
        with pytest.raises(InputError, match=message):
            simcut.compare(**arguments, **options)
    assert "trained on" not in str(simcut.compare(test_path, **options).notes)
    notes = simcut.compare(pairs, test=test_path, **options).notes
    assert "its threshold may be biased" in str(notes)


def test_compare_rejects_a_bi_encoder_on_training_pairs_but_only_notes_an_lstm(
    tiny_model, tmp_path
):
    pairs, options = make_pairs(40), {"measures": "cosine", "verifiers": [], "n_resamples": 99}
    directory = train(pairs, tmp_path / "a", base_model=tiny_model, **OPTIONS).model
    for model in directory, SentenceTransformer(directory):
        with pytest.raises(InputError, match="trained on 32 of the 40"):
            simcut.compare(pairs, model, **options)
    assert "optimistic" in str(simcut.compare(pairs, directory, in_sample=True, **options).notes)
    lstm_directory = train(pairs, tmp_path / "b", width=4, **OPTIONS).model
    assert "trained on 32" in str(simcut.compare(pairs, lstm_directory, **options).notes)


def test_head_is_initialized_from_the_entailment_logit(nli_directory):
    pairs = [("my order", "the app"), ("how to", "not a password")]
    logits = CrossEncoder(str(nli_directory), device="cpu").predict(pairs)
    model = base_models.load_cross_encoder(locate_cross_encoder(str(nli_directory)))
    expected = 1 / (1 + np.exp((logits[:, :2].mean(axis=1) - logits[:, 2]) / 2))
    np.testing.assert_allclose(model.predict(pairs), expected, atol=1e-6)


@pytest.mark.parametrize("length", [3, 7, 20])
def test_skipping_computation_preserves_deberta_logits_and_gradients(length):
    config = transformers.DebertaV2Config(
        **SIZES,
        vocab_size=30,
        num_hidden_layers=2,
        initializer_range=0.5,
        relative_attention=True,
        position_buckets=8,
        max_position_embeddings=32,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        pooler_hidden_size=16,
    )
    torch.manual_seed(0)
    reference = transformers.DebertaV2ForSequenceClassification(config).eval()
    step_cost.skip_unused_computation(optimized := copy.deepcopy(reference), is_classifier=True)
    token_ids, results = torch.randint(30, (4, length)), []
    for model in optimized, reference:
        (logits := model(token_ids).logits).square().sum().backward()
        results.append([logits, *(values.grad for values in model.parameters())])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_sampler_yields_each_row_once_in_batches_of_similar_length(rng):
    rows, lengths = np.arange(0, 2006, 2), rng.integers(5, 100, 2006)
    sampler = step_cost.LengthSortedSampler(rows, lengths, 8, rng)
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert sorted(np.concatenate(batches)) == rows.tolist()
    assert sum(lengths[batch].max() * len(batch) for batch in batches) < 1.05 * lengths[rows].sum()
    assert batches != list(sampler)


@pytest.mark.parametrize("pooling", [None, "cls", "token-weights", "layer-weights"])
def test_saved_bi_encoder_reproduces_weighted_validation_loss(pooling, tiny_model, tmp_path):
    pairs, weights = make_pairs(), 1.0 + np.arange(100) % 3
    grades = 1 + 3 * pairs.labels + np.arange(100) % 4 // 2
    is_trainable = "weights" in str(pooling)
    training = train(
        simcut.Pairs(pairs.first, pairs.second, grades, weights=weights),
        tmp_path,
        "manhattan",
        base_model=tiny_model,
        pooling=pooling,
        frozen_layers=int(is_trainable),
        **OPTIONS | {"learning_rate": 0.01, "epochs": 2},
    )
    vectors = [simcut.embed(texts, tmp_path) for texts in (pairs.first, pairs.second)]
    errors = training.as_similarity(abs(vectors[0] - vectors[1]).sum(axis=1)) - (grades - 1) / 4
    rows = training.validation_rows
    expected = np.average(errors[rows] ** 2, weights=weights[rows])
    assert min(training.validation_losses) == pytest.approx(expected, rel=1e-4)
    base_model, model = SentenceTransformer(tiny_model), SentenceTransformer(str(tmp_path))
    np.testing.assert_allclose(model.encode(pairs.first), vectors[0], atol=1e-5)
    assert abs(base_model.encode(pairs.first) - vectors[0]).max() > 5e-5
    is_unchanged = map(torch.equal, base_model[0].parameters(), model[0].parameters())
    assert all(is_unchanged) == is_trainable


def test_fine_tuning_is_seeded_weighted_and_preserves_random_state(tiny_model, tmp_path, capsys):
    def get_random_state():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        return random.getstate(), numpy_state, torch.get_rng_state().tolist()

    initial_state, validation = get_random_state(), make_pairs(20, seed=1)
    options = OPTIONS | {"architecture": "cross-encoder", "base_model": tiny_model, "epochs": 2}
    runs = [
        train(
            make_pairs(40, weights=weights),
            tmp_path / str(index),
            validation=validation,
            rng=seed,
            **options,
        ).validation_losses
        for index, (seed, weights) in enumerate(
            [(1, None), (1, None), (2, None), (1, 1 + 9 * (np.arange(40) % 2))]
        )
    ]
    assert runs[0] == runs[1]
    assert runs[0] not in runs[2:]
    assert get_random_state() == initial_state
    assert not capsys.readouterr().out


def test_training_stops_early_when_validation_loss_rises(cross_encoder, tmp_path):
    pairs = make_pairs(40)
    inverted = simcut.Pairs(pairs.first, pairs.second, ~pairs.labels)
    options = OPTIONS | {"epochs": 9, "learning_rate": 0.01, "batch_size": 10}
    training = train(
        inverted, tmp_path, base_model=cross_encoder[0].model, validation=pairs, **options
    )
    assert len(training.losses) == training.epoch + 2 < 9


def test_interrupted_save_leaves_no_files(tiny_model, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(model_directory, "write_pair_digests", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(
            make_pairs(20),
            tmp_path / "model",
            base_model=tiny_model,
            test_out=tmp_path / "test.csv",
            **OPTIONS,
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(100) % 3])
def test_held_out_file_preserves_texts_groups_and_weights(weights, tmp_path):
    pairs, groups = make_pairs(), np.arange(100) // 4
    first = [f"={text}" for text in pairs.first]
    pairs = simcut.Pairs(first, pairs.second, pairs.labels, groups, weights)
    train(pairs, tmp_path / "model", test_out=tmp_path / "test.csv", width=4, **OPTIONS)
    test = simcut.read_pairs(tmp_path / "test.csv", group="group")
    rows = [first.index(text) for text in test.first]
    assert set(np.bincount(groups[rows])) == {0, 4}
    assert len(set(test.groups)) == 5
    np.testing.assert_array_equal(test.labels, pairs.labels[rows])
    np.testing.assert_array_equal(test.weights, None if weights is None else weights[rows])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "cross"}, "architecture must be one of"),
        ({"architecture": "lstm"}, "base_model has no effect"),
        ({"architecture": "cross-encoder", "pooling": "mean"}, "pooling has no effect"),
        ({"architecture": "cross-encoder", "measure": "dot"}, "measure has no effect"),
        ({"width": 8}, "width has no effect"),
        ({"frozen_layers": 2}, "exceeds the 1 layers"),
        ({"frozen_layers": 1}, "nothing to train"),
        ({"base_model": "./missing"}, "base_model .* no such directory"),
        ({"test_out": "model/test.csv"}, "outside out="),
        ({"test_out": "test.unknown"}, "Supported extensions"),
    ],
)
def test_invalid_options_raise_and_write_no_files(
    options, message, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        train(make_pairs(20), "model", **{"base_model": tiny_model} | options)
    assert not list(tmp_path.iterdir())


def test_missing_dependency_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "accelerate")
    with pytest.raises(InputError, match=r"requires accelerate\. .*`train`"):
        train(make_pairs(20), tmp_path, architecture="bi-encoder")
