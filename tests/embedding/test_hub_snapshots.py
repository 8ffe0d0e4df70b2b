"""Hub models in a temporary Hugging Face cache, with the hub's client functions mocked."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

import simcut
from simcut import Index, InputError, Rule, embed
from simcut.embedding.models import _load_encoder

NAME, COMMIT = "owner/tiny", "a" * 40
TEXTS = ["my card", "my order is late"]


class MockHub:
    """Serves the directory `repository`, of which the cache starts with a complete snapshot."""

    def __init__(self, model_directory, root):
        self.repository = shutil.copytree(model_directory, root / "repository")
        cache_entry = root / "hub/models--owner--tiny"
        self.snapshot = shutil.copytree(model_directory, cache_entry / "snapshots" / COMMIT)
        (cache_entry / "refs").mkdir()
        (cache_entry / "refs/main").write_text(COMMIT)
        self.is_online, self.request_count = True, 0

    def list_files(self, repository, revision):
        self.request_count += 1
        if not self.is_online:
            raise ConnectionError("offline")
        assert (repository, revision) == (NAME, COMMIT)
        paths = filter(Path.is_file, self.repository.rglob("*"))
        return [path.relative_to(self.repository).as_posix() for path in paths]

    def download_file(self, repository, file, revision, cache_dir):
        assert file in self.list_files(repository, revision or COMMIT)
        (self.snapshot / file).parent.mkdir(exist_ok=True)
        return shutil.copy(self.repository / file, self.snapshot / file)


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    hub = MockHub(tiny_model, tmp_path)
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("SIMCUT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", hub.list_files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download_file)
    monkeypatch.chdir(tmp_path)
    return hub


@pytest.fixture(scope="module")
def expected(tiny_model):
    return SentenceTransformer(tiny_model).encode(TEXTS)


def test_complete_snapshot_loads_without_requests(hub, expected):
    np.testing.assert_allclose(embed(TEXTS, NAME), expected, atol=1e-5)
    assert hub.request_count == 0


@pytest.mark.parametrize(
    "file",
    [
        "sentence_bert_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "1_Pooling/config.json",
        "config_sentence_transformers.json",
        "config.json",
        "modules.json",
    ],
)
def test_partial_snapshot_raises_offline_and_is_completed_online(hub, expected, tmp_path, file):
    (hub.snapshot / ".gitattributes").touch()
    (hub.snapshot / file).unlink()
    hub.is_online = False
    with pytest.raises(InputError, match=f"partly downloaded .missing: {file}"):
        embed(TEXTS, NAME)
    assert not (tmp_path / "cache").exists()
    hub.is_online = True
    np.testing.assert_allclose(embed(TEXTS, NAME), expected, atol=1e-5)
    assert (hub.snapshot / file).exists()


def test_snapshot_without_weights_raises_offline(hub):
    (hub.snapshot / "model.safetensors").unlink()
    with pytest.raises(InputError, match="Cannot load the model"):
        embed(TEXTS, NAME)


def test_file_that_the_repository_lacks_is_requested_once(hub):
    for directory in hub.snapshot, hub.repository:
        (directory / "sentence_bert_config.json").unlink()
    vectors = embed(TEXTS, NAME)
    hub.is_online = False
    np.testing.assert_array_equal(embed(TEXTS, NAME), vectors)


def test_cross_encoder_is_rejected_before_its_weights_are_downloaded(hub):
    shutil.rmtree(hub.snapshot)
    hub.snapshot.mkdir()
    (hub.repository / "config_sentence_transformers.json").write_text(
        json.dumps({"model_type": "CrossEncoder"})
    )
    with pytest.raises(InputError, match="'owner/tiny' is a cross-encoder"):
        embed(TEXTS, NAME)
    assert not (hub.snapshot / "model.safetensors").exists()


def test_output_directory_does_not_shadow_hub_model(hub, expected):
    Path(NAME).mkdir(parents=True)
    Rule(model=NAME, revision=COMMIT, threshold=0.99).save(f"{NAME}/rule.json")
    (hub.snapshot / "model.safetensors").unlink()
    assert Rule.load(f"{NAME}/rule.json").predict("my card", "my card")
    np.testing.assert_allclose(embed(TEXTS, NAME), expected, atol=1e-5)


def test_model_directory_does_not_shadow_recorded_hub_model(hub, expected, tiny_model):
    embed(TEXTS, NAME, out="vectors.npy", cache=False)
    index = Index.build(expected, model=NAME)  # records no revision
    config_path = shutil.copytree(tiny_model, Path(NAME)) / "1_Pooling/config.json"
    config_path.write_text(config_path.read_text().replace('"mean"', '"max"'))
    _load_encoder.cache_clear()
    assert not np.allclose(embed(TEXTS, NAME), expected, atol=0.01)
    rule_hits = simcut.search(
        TEXTS, expected, 1, rule=Rule(model=NAME, revision=COMMIT, threshold=0)
    )
    for hits in simcut.search(TEXTS, "vectors.npy", 1), index.search(TEXTS, 1), rule_hits:
        np.testing.assert_allclose(hits.scores, 1, atol=1e-5)
