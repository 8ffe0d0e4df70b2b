import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("fast", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("fast")

# With no GPU, Triton's interpreter runs the kernels on CPU tensors. Triton reads this on import.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache(tmp_path_factory):
    os.environ["SIMCUT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("SIMCUT_CACHE_GB", None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def examples():
    return EXAMPLES


@pytest.fixture(scope="session")
def data_directory():
    """The directory of public data sets, which are not distributed with the project."""
    if not Path(os.environ.get("SIMCUT_DATA", ""), "mrpc").is_dir():
        pytest.skip("SIMCUT_DATA is not set to the public data directory")
    return Path(os.environ["SIMCUT_DATA"])


@pytest.fixture
def set_thread_count(monkeypatch):
    """Returns a function that sets the kernel thread count."""
    return lambda count: monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", count)


@pytest.fixture
def force_tiled_scoring(monkeypatch):
    """Forces small inputs onto the tiled path that large inputs use."""
    from simcut.scoring.pairs import PairScorer

    monkeypatch.setattr(PairScorer, "is_faster_than_tiles", lambda _: False)


@pytest.fixture(params=["automatic", "tiled"])
def each_scoring_path(request):
    if request.param == "tiled":
        request.getfixturevalue("force_tiled_scoring")


@pytest.fixture
def kernel_device(monkeypatch):
    """The name of the device that runs the Triton kernels: a GPU, or the CPU under the interpreter."""
    pytest.importorskip("triton")
    import torch

    from simcut.backends.cuda import join_backends, support

    join_backends.select_join_backend.cache_clear()
    if os.environ.get("TRITON_INTERPRET") == "1":
        monkeypatch.setattr(support, "supports_triton", lambda device: True)
        yield "cpu"
    elif torch.cuda.is_available() and support.supports_triton(torch.device("cuda")):
        yield "cuda"
    else:
        pytest.skip("torch has no supported GPU, and TRITON_INTERPRET is not 1")
    join_backends.select_join_backend.cache_clear()


@pytest.fixture
def run_python(tmp_path):
    """Returns a function that runs a script in a subprocess with extra environment variables."""

    def run_script(script, **variables):
        command, environment = [sys.executable, "-c", script], os.environ | variables
        process = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=240
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run_script


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The directory of a small untrained BERT with the examples' vocabulary and a 24-token limit."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizerFast

    text = (EXAMPLES / "pairs.tsv").read_text() + (EXAMPLES / "corpus.txt").read_text()
    words = sorted({word.strip(".,?!") for word in text.lower().split()} | set(".,?!'") - {""})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    bert_directory = tmp_path_factory.mktemp("bert")
    model_directory = tmp_path_factory.mktemp("models") / "tiny"
    (bert_directory / "vocab.txt").write_text("\n".join(vocabulary))
    BertTokenizerFast.from_pretrained(bert_directory).save_pretrained(bert_directory)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)
    BertModel(config).save_pretrained(bert_directory)
    model = SentenceTransformer(str(bert_directory), device="cpu")
    model.max_seq_length = 24
    model.save(str(model_directory), create_model_card=False)
    return str(model_directory)


@pytest.fixture(scope="session")
def tiny_cross_encoder(tiny_model, tmp_path_factory):
    """The directory of a small untrained one-logit cross-encoder with a 64-token limit.

    It has `tiny_model`'s vocabulary. Its probabilities fall on both sides of 0.5.
    """
    import torch
    from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

    directory = tmp_path_factory.mktemp("models") / "tiny-cross-encoder"
    AutoTokenizer.from_pretrained(tiny_model, model_max_length=64).save_pretrained(directory)
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tiny_model, num_labels=1, initializer_range=0.3)
    model = AutoModelForSequenceClassification.from_config(config)
    model.classifier.bias.data.fill_(-0.65)  # centres the logits
    model.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def minilm():
    """The default model's name. Skips the test if the model is unavailable, except in CI."""
    import simcut

    try:
        simcut.embed(["hello"], "all-MiniLM-L6-v2")
    except simcut.InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    return "all-MiniLM-L6-v2"


@pytest.fixture
def mock_verifier(monkeypatch):
    """Replaces every rule's verifier with one that records its calls."""
    from mock_verifier import MockVerifier
    from simcut.api.verifiers import _load_verifier

    verifier = MockVerifier()
    monkeypatch.setattr("simcut.verification.verifiers.load_verifier", lambda *_: verifier)
    _load_verifier.cache_clear()
    yield verifier
    _load_verifier.cache_clear()
