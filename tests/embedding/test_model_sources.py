"""Locating and loading named models."""

import hashlib
import http.server
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer

from simcut import InputError, Rule, compare, embed
from simcut.embedding.model_sources import compute_directory_revision, get_default_prompt
from simcut.embedding.models import EmbeddingModel

EMBED_SCRIPT = """
import simcut, sys
try: print(simcut.embed("a text", {!r}, cache=False).shape)
except simcut.InputError as error: print(error, "torch" in sys.modules)
"""


@pytest.fixture
def mock_hub():
    """A mock hub with no models. Yields its environment variables and the list of requested paths."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "*"}, requests
        server.shutdown()


def test_unknown_model_raises_one_line_error_without_importing_torch(run_python, mock_hub):
    output = run_python(EMBED_SCRIPT.format("all-MiniLM-L6-v0"), **mock_hub[0])
    assert output.startswith("Cannot load the model 'all-MiniLM-L6-v0': it is neither a directory")
    assert output.endswith("False")
    assert "\n" not in output


def test_offline_hub_raises_one_line_error(run_python):
    output = run_python(EMBED_SCRIPT.format("someone/some-model"), HF_HUB_OFFLINE="1")
    assert output.endswith("it is not downloaded, and the hub is unreachable. False")


def test_downloaded_model_makes_no_hub_requests(minilm, run_python, mock_hub):
    assert run_python(EMBED_SCRIPT.format(minilm), **mock_hub[0]) == "(1, 384)"
    assert not [path for path in mock_hub[1] if minilm in path]


@pytest.mark.parametrize("name", ["./absent", "a/b/c", "all--MiniLM", "x..y"])
def test_invalid_hub_name_is_reported_as_missing_directory(name):
    with pytest.raises(InputError, match="no such directory"):
        embed(["a"], name)


def test_directory_without_model_raises_one_line_error(tmp_path):
    with pytest.raises(InputError, match=r"^Cannot load the model[^\n]*$"):
        embed(["a"], tmp_path)


def test_local_directory_does_not_shadow_default_model(minilm, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tiny_model, tmp_path / minilm).parent)
    assert embed("a").shape == embed("a", f"sentence-transformers/{minilm}").shape == (1, 384)
    assert embed("a", minilm).shape == (1, 32)


def test_directory_revision_covers_only_model_files(tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    (directory / "1_Pooling").rename(directory / "pool")
    (directory / "modules.json").write_text(
        (directory / "modules.json").read_text().replace("1_Pooling", "pool")
    )
    original_revision = compute_directory_revision(str(directory))
    (directory / "2_run").mkdir()
    for name in "token_counts.csv", "eval_config.yaml", "index.bin", "2_run/config.json":
        (directory / name).write_text("1")
    assert compute_directory_revision(str(directory)) == original_revision
    (directory / "pool/config.json").write_text("{}")
    assert compute_directory_revision(str(directory)) != original_revision


def test_directory_revision_of_model_without_router_is_stable(tiny_model):
    """Stored rules, indexes and caches hold this digest."""
    names = ["1_Pooling/config.json", *sorted(path.name for path in Path(tiny_model).glob("*.*"))]
    digests = (hashlib.sha256(Path(tiny_model, name).read_bytes()).digest() for name in names)
    expected = hashlib.sha256(b"".join(digests)).hexdigest()
    assert compute_directory_revision(tiny_model) == f"sha256:{expected}"


def create_static_module(tiny_model, seed=0):
    tokenizer = Tokenizer.from_file(f"{tiny_model}/tokenizer.json")
    weights = np.random.default_rng(seed).random((tokenizer.get_vocab_size(), 4), np.float32)
    return modules.StaticEmbedding(tokenizer, weights)


@pytest.mark.parametrize("depth", [1, 2])
def test_routers_with_different_weights_do_not_share_cached_vectors(tiny_model, tmp_path, depth):
    for seed in 0, 1:
        module = create_static_module(tiny_model, seed)
        for _ in range(depth):
            module = modules.Router.for_query_document([module], [module])
        model = SentenceTransformer(modules=[module], device="cpu")
        model.save(directory := str(tmp_path / str(seed)), create_model_card=False)
        np.testing.assert_allclose(embed("my card", directory), model.encode(["my card"]), 1e-5)


@pytest.mark.parametrize(
    "file", ["model/adapter_model.bin", "model/source.spm", "base/model.safetensors"]
)
def test_directory_revision_covers_adapter_and_base_model(tmp_path, file):
    for name in "model", "base":
        (tmp_path / name).mkdir()
    config = {"base_model_name_or_path": str(tmp_path / "base")}
    (tmp_path / "model/adapter_config.json").write_text(json.dumps(config))
    original_revision = compute_directory_revision(str(tmp_path / "model"))
    (tmp_path / file).write_text("1")
    assert compute_directory_revision(str(tmp_path / "model")) != original_revision


def test_cache_key_has_suffix_only_for_models_without_transformers_tokenizer(tiny_model, tmp_path):
    words, tokenizer = ["my", "card"], SentenceTransformer(tiny_model).tokenizer
    first_modules = [
        (create_static_module(tiny_model), True),
        (modules.BoW(words), True),
        (modules.WordEmbeddings(modules.tokenizer.WhitespaceTokenizer(words), np.eye(2)), True),
        (modules.WordEmbeddings(tokenizer, np.ones((len(tokenizer), 2))), False),
    ]
    for index, (module, has_suffix) in enumerate(first_modules):
        directory = str(tmp_path / str(index))
        SentenceTransformer(modules=[module], device="cpu").save(directory, create_model_card=False)
        key_prefix = EmbeddingModel(directory, {}).resolve_cache(["a"])[1]
        assert key_prefix.endswith("float32\0''\0" + "static\0" * has_suffix)


@pytest.fixture
def classifier_directory(tiny_model, tmp_path):
    """A copy of `tiny_model`, with pooling, whose configuration names a classifier."""
    directory = shutil.copytree(tiny_model, tmp_path / "classifier")
    config = json.loads((directory / "config.json").read_text())
    config["architectures"] = ["BertForSequenceClassification"]
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def test_classifier_with_pooling_is_an_embedding_model(tiny_model, classifier_directory):
    for model in classifier_directory, SentenceTransformer(str(classifier_directory)):
        np.testing.assert_allclose(embed("my card", model), embed("my card", tiny_model), atol=1e-5)


def test_cross_encoder_is_rejected(classifier_directory, examples, tmp_path):
    for name in "modules.json", "config_sentence_transformers.json":
        (classifier_directory / name).unlink()
    cross_encoder = CrossEncoder(str(classifier_directory))
    cross_encoder.save(str(tmp_path / "saved"), create_model_card=False)
    mean_pooled = SentenceTransformer(str(classifier_directory))
    for model in (
        classifier_directory,
        tmp_path / "saved",
        cross_encoder,
        cross_encoder.model,
        mean_pooled,
    ):
        with pytest.raises(InputError, match=r"is a cross-encoder.*as verifier \(--verifier\)"):
            embed("my card", model)
    with pytest.raises(InputError, match="is a cross-encoder"):
        compare(examples / "pairs.tsv", cross_encoder)


def test_e5_models_default_to_query_prompt():
    names = ["intfloat/multilingual-e5-large", "intfloat/e5-small-v2", "/models/my-e5-base"]
    assert {get_default_prompt(name) for name in names} == {"query: "}
    assert (
        get_default_prompt("intfloat/multilingual-e5-large-instruct")
        == get_default_prompt("one5-base")
        == ""
    )


def test_named_and_default_prompts_match_reference(tiny_model, tmp_path):
    prompts = {"query": "my order ", "document": "the app "}
    model = SentenceTransformer(tiny_model, prompts=prompts, default_prompt_name="document")
    model.save(str(tmp_path), create_model_card=False)
    for model_argument in model, tmp_path:
        for options in {}, {"prompt_name": "query"}, {"prompt": ""}, {"prompt": "not "}:
            expected = model.encode(["my card"], **options)
            np.testing.assert_allclose(
                embed("my card", model_argument, **options), expected, atol=1e-5
            )
    with pytest.raises(InputError, match="Did you mean 'query'"):
        embed("my card", tmp_path, prompt_name="qeury")
    with pytest.raises(InputError, match="prompt='not ' conflicts with prompt_name='query'"):
        Rule(model=str(tmp_path), prompt="not ", threshold=1).predict("a", "b", prompt_name="query")


def test_custom_code_runs_only_with_trust_remote_code(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    directory, marker_path = shutil.copytree(tiny_model, tmp_path / "model"), tmp_path / "ran"
    (directory / "custom.py").write_text(
        "from sentence_transformers.sentence_transformer.modules import Pooling\n"
        f"open({str(marker_path)!r}, 'w').close()\n"
        "class CustomPooling(Pooling): pass\n"
    )
    modules = json.loads((directory / "modules.json").read_text())
    modules[1]["type"] = "custom.CustomPooling"
    (directory / "modules.json").write_text(json.dumps(modules))
    rule = Rule(model=str(directory), threshold=0.5, evidence={"trust_remote_code": True})

    (tmp_path / "rule.json").write_text(json.dumps(rule.to_dict() | {"trust_remote_code": True}))
    with pytest.raises(InputError, match="unknown fields"):
        Rule.load(tmp_path / "rule.json")
    with pytest.raises(InputError, match="--trust-remote-code"):
        rule.predict("my card", "my card")
    assert not marker_path.exists()
    assert rule.predict("my card", "my card", trust_remote_code=True)
    assert marker_path.exists()
    with pytest.raises(
        InputError, match="--trust-remote-code"
    ):  # the permission applies to one call
        rule.predict("my card", "my card")
