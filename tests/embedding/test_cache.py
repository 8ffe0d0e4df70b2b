import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer

from simcut import InputError, embed
from simcut.embedding import cache as cache_module
from simcut.embedding import cache_segments
from simcut.embedding.cache import EmbeddingCache, get_cache_path, get_record_dtype
from simcut.embedding.models import EmbeddingModel
from simcut.embedding.stream import embed_texts, embed_to_file

WORDS = ["my", "order", "is", "late", "the", "card", "app", "not"]
TEXTS = [" ".join(WORDS[k >> shift & 7] for shift in (0, 3, 6, 9)) for k in range(2000)]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMCUT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["rows", "segments", "mixed"])
def each_storage(request, monkeypatch):
    """Writes record groups to SQLite, to segment files, or to both alternately."""
    flush_records = EmbeddingCache._flush_records
    is_segment = itertools.cycle({"rows": [0], "segments": [1], "mixed": [0, 1]}[request.param])

    def flush_to_storage(self):
        monkeypatch.setattr(cache_module, "_MIN_SEGMENT_BYTES", 1 if next(is_segment) else 1 << 60)
        flush_records(self)
        self._writers.wait_until_idle()

    monkeypatch.setattr(EmbeddingCache, "_flush_records", flush_to_storage)


def count_cache_hits(texts, model, **options):
    return embed_texts(texts, EmbeddingModel(model, options)).cached_count


def make_records(record_ids, dimension=100):
    records = np.zeros(len(record_ids), get_record_dtype(dimension))
    records["status"], records["vector"] = record_ids, np.array(record_ids)[:, None]
    return [b"%-16d" % record_id for record_id in record_ids], records


def store_records(record_ids):
    with EmbeddingCache(get_cache_path()) as cache:
        for start in range(0, len(record_ids), 10):
            cache.put_records(*make_records(record_ids[start : start + 10]))


def count_stored_records(record_ids):
    keys, expected = make_records(record_ids)
    with EmbeddingCache(get_cache_path()) as cache:
        rows, actual = cache.get_records({key: row for row, key in enumerate(keys)}, len(keys))
    assert actual[rows].tobytes() == expected[rows].tobytes()
    return len(rows)


def test_cached_run_is_identical_and_does_not_import_torch(tiny_model, run_python, tmp_path):
    texts = [*TEXTS[:50], "", "my " * 40, "my 🦩"]
    first = embed_texts(texts, EmbeddingModel(tiny_model, {}))
    second = embed_texts(texts[::-1], EmbeddingModel(tiny_model, {}))
    assert (first.cached_count, second.cached_count) == (0, 53)
    np.testing.assert_array_equal(second.vectors[::-1], first.vectors)
    np.testing.assert_array_equal(second.text_status[::-1], first.text_status)
    assert second.texts_per_second == pytest.approx(first.texts_per_second)
    script = f"import simcut, sys; simcut.mine({texts}, model={tiny_model!r}, threshold=1)"
    assert run_python(script + "; print('torch' in sys.modules)") == "False"


def test_hub_model_cache_hit_needs_no_network(minilm, run_python):
    embed(["a cached text"], minilm)
    script = "import simcut, sys; simcut.embed('a cached text'); print('torch' in sys.modules)"
    assert run_python(script, HF_HUB_OFFLINE="1") == "False"


def test_database_stores_no_text_and_has_owner_only_permissions(tiny_model):
    embed(["my card is late"], tiny_model, prompt="the order ")
    assert not any(word in get_cache_path().read_bytes() for word in (b"card is", b"the order"))
    assert os.name == "nt" or get_cache_path().stat().st_mode & 0o77 == 0


def test_key_depends_on_prompt_precision_length_limit_and_weights(tiny_model, tmp_path):
    model_copy = shutil.copytree(tiny_model, tmp_path / "copy")
    assert [count_cache_hits(TEXTS[:3], model) for model in (tiny_model, model_copy)] == [0, 3]
    assert (
        count_cache_hits(TEXTS[:3], model_copy, prompt="my ")
        == count_cache_hits(TEXTS[:3], model_copy, precision="bfloat16")
        == 0
    )
    model = SentenceTransformer(tiny_model)
    model.max_seq_length = 4
    model.save(str(model_copy), create_model_card=False)
    assert count_cache_hits(TEXTS[:3], model_copy) == 0
    model[0].model.embeddings.LayerNorm.bias.data += 1
    model.save(str(model_copy), create_model_card=False)
    np.testing.assert_allclose(embed("my card", model_copy), model.encode(["my card"]), atol=1e-5)
    assert count_cache_hits(TEXTS[:3], model_copy) == 0


def test_model_object_fingerprint_covers_weights_and_tokenizer(tiny_model):
    model = SentenceTransformer(tiny_model)
    assert [count_cache_hits(TEXTS, model), count_cache_hits(TEXTS, model)] == [0, 2000]
    model[0].model.embeddings.word_embeddings.weight.data[-1] += 1
    assert count_cache_hits(TEXTS, model) == 0
    model.max_seq_length = 100
    assert count_cache_hits(TEXTS, model) == 0
    model.tokenizer.truncation_side = "left"
    assert count_cache_hits(TEXTS, model) == 0


def test_reduced_matmul_precision_disables_cache_writes(tiny_model):
    torch.set_float32_matmul_precision("medium")
    try:
        embed(TEXTS[:3], tiny_model)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert [count_cache_hits(TEXTS[:3], tiny_model), count_cache_hits(TEXTS[:3], tiny_model)] == [
        0,
        3,
    ]


def test_cache_can_be_relocated_or_disabled(tiny_model, cache_directory, tmp_path, monkeypatch):
    embed("my card", tiny_model, cache=False)
    embed("my card", tiny_model, cache=tmp_path / "other")
    monkeypatch.setenv("SIMCUT_CACHE_GB", "0")
    embed("my card", tiny_model)
    assert not cache_directory.exists()
    assert get_cache_path(tmp_path / "other").exists()
    monkeypatch.setenv("SIMCUT_CACHE_GB", "invalid")
    with pytest.raises(InputError, match="SIMCUT_CACHE_GB"):
        embed("my card", tiny_model)


def test_killed_run_resumes_from_cache(tiny_model, tmp_path):
    script = f"""
import os, signal, simcut
from simcut.embedding import cache
cache._FLUSH_INTERVAL_SECONDS, flush_records = 0, cache.EmbeddingCache._flush_records
def flush_then_kill(self, calls=[]):
    flush_records(self)
    calls.append(1)
    len(calls) == 3 and os.kill(os.getpid(), signal.SIGKILL)
cache.EmbeddingCache._flush_records = flush_then_kill
simcut.embed({TEXTS}, {tiny_model!r}, out="v.npy")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    assert not (tmp_path / "v.npy").exists()
    assert list(tmp_path.glob(".*.partial"))
    resumed = embed_to_file(TEXTS, EmbeddingModel(tiny_model, {}), tmp_path / "v.npy")
    assert not list(tmp_path.glob(".*.partial"))
    assert 300 < resumed.cached_count < 2000
    np.testing.assert_allclose(resumed.vectors, embed(TEXTS, tiny_model, cache=False), atol=1e-5)


def test_keyboard_interrupt_flushes_pending_records(each_storage):
    def store_then_interrupt():
        with EmbeddingCache(get_cache_path()) as cache:
            cache.put_records(*make_records(range(5)))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store_then_interrupt()
    assert count_stored_records(range(5)) == 5


def test_concurrent_processes_share_the_cache():
    script = """
import sys, numpy as np
from simcut.embedding.cache import *
for start in range(int(sys.argv[1]), 400, 4):
    records = np.zeros(8, get_record_dtype(100))
    records["status"] = numbers = np.arange(start, start + 8)
    records["vector"] = numbers[:, None]
    with EmbeddingCache(get_cache_path()) as cache:
        cache.put_records(keys := [b"%-16d" % number for number in numbers], records)
    with EmbeddingCache(get_cache_path()) as cache:
        assert cache.get_records(dict(zip(keys, range(8))), 8)[1].tobytes() == records.tobytes()
"""
    processes = [
        subprocess.Popen([sys.executable, "-Werror", "-c", script, str(k)]) for k in range(4)
    ]
    assert [process.wait() for process in processes] == [0] * 4
    assert count_stored_records(range(400)) == 400


def test_least_recently_used_records_are_evicted_first(monkeypatch, each_storage):
    monkeypatch.setenv("SIMCUT_CACHE_GB", "0.0006")
    first_ids, second_ids, third_ids = range(500), range(500, 1000), range(1000, 1500)
    store_records(first_ids)
    store_records(second_ids)
    assert count_stored_records(first_ids) == 500
    store_records(third_ids)
    assert (
        count_stored_records(first_ids)
        == count_stored_records(third_ids)
        == 500
        > count_stored_records(second_ids)
    )
    assert sum(path.stat().st_size for path in get_cache_path().parent.iterdir()) <= 600_000


def test_job_exceeding_size_limit_keeps_its_first_records(monkeypatch, each_storage):
    monkeypatch.setenv("SIMCUT_CACHE_GB", "0.0006")
    with pytest.warns(UserWarning, match="is full at 0.0006 GB"):
        store_records(range(3000))
    assert count_stored_records(range(900)) == 900
    assert sum(path.stat().st_size for path in get_cache_path().parent.iterdir()) <= 600_000


def test_corrupt_database_returns_no_wrong_vector_and_recovers(rng):
    store_records(range(60))
    original, counts, recovery_count = get_cache_path().read_bytes(), set(), 0
    for trial in range(300):
        corrupted = bytearray(
            original[: rng.integers(len(original)) + 1] if trial % 10 == 0 else original
        )
        for offset in rng.integers(
            min(len(corrupted), rng.choice([200, 4096, 1 << 20])), size=trial % 7
        ):
            corrupted[offset] = rng.integers(256)
        get_cache_path().write_bytes(corrupted)
        with warnings.catch_warnings(action="ignore"):
            counts.add(count_stored_records(range(60)))
            store_records(range(60))
            store_records(range(60))
            recovery_count += count_stored_records(range(60)) == 60
    assert {0, 59, 60} <= counts
    assert recovery_count > 290  # a corrupt B-tree index can hide keys without raising an error


@pytest.mark.parametrize("fault", ["path is a file", "corrupt", "locked"])
def test_unusable_cache_warns_and_job_succeeds(fault, tiny_model, cache_directory, monkeypatch):
    if fault == "path is a file":
        cache_directory.touch()
    else:
        store_records(range(3))
    if fault == "corrupt":
        get_cache_path().write_text("no database" * 99)
    if fault == "locked":
        monkeypatch.setattr(cache_module, "_TIMEOUT_SECONDS", 0.01)
        (other_connection := sqlite3.connect(get_cache_path())).execute("BEGIN EXCLUSIVE")
    with pytest.warns(UserWarning, match="The embedding cache"):
        vectors = embed(TEXTS[:9], tiny_model)
    np.testing.assert_allclose(vectors, embed(TEXTS[:9], tiny_model, cache=False), atol=1e-6)
    if fault == "locked":
        other_connection.close()
        assert count_stored_records(range(3)) == 3


@pytest.fixture
def segment_storage(monkeypatch):
    monkeypatch.setattr(cache_module, "_MIN_SEGMENT_BYTES", 1)
    monkeypatch.setattr(cache_module, "_MAX_GROUP_BYTES", 40_000)


def test_any_subset_is_found_in_any_order(rng, monkeypatch, each_storage):
    monkeypatch.setattr(cache_module, "_MAX_GROUP_BYTES", 100_000)
    store_records(range(1000))
    for size in 1, 30, 300, 1500:
        record_ids = rng.permutation(1500)[:size].tolist()
        assert count_stored_records(record_ids) == sum(record_id < 1000 for record_id in record_ids)


def test_segments_are_private_counted_and_cleared(tiny_model, cache_directory, segment_storage):
    expected = embed(TEXTS, tiny_model)
    files, cache = list(cache_directory.glob("*.segment")), EmbeddingCache(get_cache_path())
    assert len(files) > 4
    assert os.name == "nt" or not any(path.stat().st_mode & 0o77 for path in files)
    assert cache.get_info()["vectors"] == {f"{tiny_model} (float32)": 2000}
    assert cache.get_info()["bytes"] == sum(
        path.stat().st_size for path in cache_directory.iterdir()
    )
    assert (
        count_cache_hits(TEXTS, tiny_model),
        count_cache_hits(TEXTS[:9], tiny_model, prompt="my "),
    ) == (2000, 0)
    np.testing.assert_array_equal(embed(TEXTS[::-1], tiny_model)[::-1], expected)
    cache.clear()
    assert not list(cache_directory.iterdir())


def test_corrupt_segment_returns_no_wrong_vector(rng, cache_directory, segment_storage):
    store_records(range(60))
    (path,), counts = cache_directory.glob("*.segment"), set()
    original = path.read_bytes()
    for trial in range(400):
        corrupted = bytearray(
            original[: rng.integers(len(original))] if trial % 10 == 0 else original
        )
        for index in rng.integers(
            min(len(corrupted), rng.choice([130, 900, 1 << 20])), size=trial % 4
        ):
            corrupted[index] = rng.integers(256)
        path.write_bytes(corrupted)
        cache_segments._read_index.cache_clear()
        counts.add(count_stored_records(range(60)))
    assert {0, 58, 59, 60} <= counts


def test_segment_evicted_by_another_process_is_a_miss(cache_directory, segment_storage):
    store_records(range(60))
    indices = dict(zip(make_records(range(60))[0], range(60), strict=True))
    with EmbeddingCache(get_cache_path()) as cache:
        assert len(cache.get_records(indices, 60)[0]) == 60
        next(cache_directory.glob("*.segment")).unlink()
        assert cache.get_records(indices, 60)[0] == []


def test_full_disk_leaves_no_partial_segment(cache_directory, segment_storage, monkeypatch):
    def raise_disk_full(entries):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache_segments, "_compute_checksums", raise_disk_full)
    with pytest.warns(UserWarning, match="No space left"):
        store_records(range(60))
    assert not list(cache_directory.glob("*.segment"))


def test_segment_format_1_is_readable(cache_directory):
    stored_directory = Path(__file__).parent / "stored"
    shutil.copytree(stored_directory / "segment-1", cache_directory)
    expected = json.loads((stored_directory / "cache-1.json").read_text())
    actual = embed_texts(
        list(expected), EmbeddingModel(stored_directory / "model", {"prompt": "é: "})
    )
    assert actual.vectors.tolist() == list(expected.values())


def test_database_format_1_is_readable(cache_directory):
    stored_directory = Path(__file__).parent / "stored"
    cache_directory.mkdir()
    with sqlite3.connect(get_cache_path()) as database:
        database.executescript((stored_directory / "cache-1.sql").read_text())
    expected = json.loads((stored_directory / "cache-1.json").read_text())
    # The stored model has no weights, so every vector must come from the cache.
    actual = embed_texts(
        list(expected), EmbeddingModel(stored_directory / "model", {"prompt": "é: "})
    )
    assert actual.vectors.tolist() == list(expected.values())
    assert actual.blank_count == 1
