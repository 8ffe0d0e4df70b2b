"""CPU embedding, compared with sentence-transformers, ONNX Runtime and the linear layers alone."""

import io
import tempfile
import warnings

import numpy as np
import onnxruntime
import torch
from sentence_transformers import SentenceTransformer

import simcut
from harness import LowerBound, Runner, Variant, define_job
from simcut.embedding.cpu_fusion import PackedLinear
from simcut.embedding.encoders import plan_batches
from texts import generate_mixed_length_texts, generate_short_texts

REFERENCE, ONNX, LINEAR_LAYERS = "sentence-transformers", "ONNX Runtime", "linear layers only"
UNCACHED = "simcut with `cache=False`"
MINILM, MPNET = "all-MiniLM-L6-v2", "all-mpnet-base-v2"
TEXT_GENERATORS = {"short": generate_short_texts, "mixed-length": generate_mixed_length_texts}
DEFAULT_TARGETS = {
    "float32": {REFERENCE: 2.5, ONNX: 1, LINEAR_LAYERS: None},
    "bfloat16": {REFERENCE: 5, LINEAR_LAYERS: None},
}


class ExportableModel(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, token_ids):
        return self.model({"input_ids": token_ids})["sentence_embedding"]


def create_onnx_runner(model, texts):
    """Use the default graph fusions, and batches of equal length so that no attention mask is needed."""
    graph, options = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            ExportableModel(model).eval(),
            (torch.full((2, 9), 1000),),
            graph,
            input_names=["ids"],
            dynamic_axes={"ids": [0, 1]},
            dynamo=False,
        )
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.getvalue(), options)

    def embed_texts():
        ids = model.tokenizer(texts, truncation=True)["input_ids"]
        vectors = np.empty((len(texts), model.get_embedding_dimension()), np.float32)
        for batch in plan_batches(np.array([*map(len, ids)]), np.arange(len(ids)), 1024, 0):
            vectors[batch] = session.run(None, {"ids": np.array([ids[i] for i in batch])})[0]
        return vectors

    return Runner(embed_texts, np.asarray, rounds=3)


def create_linear_layer_bound(model, texts, dtype):
    """Time the encoder's linear layers on 2,048 tokens, scaled to the token count of `texts`."""
    token_count = sum(map(len, model.tokenizer(texts, truncation=True)["input_ids"]))
    modules = model[0].model.encoder.modules()
    shapes = [module.weight.shape for module in modules if hasattr(module, "out_features")]
    layers = {
        shape: PackedLinear(torch.nn.Linear(*shape[::-1], dtype=dtype), False)
        for shape in set(shapes)
    }
    inputs = {shape: torch.randn(2048, shape[1], dtype=dtype) for shape in layers}

    @torch.inference_mode()
    def run_layers():
        for shape in shapes:
            layers[shape](inputs[shape])

    return LowerBound(run_layers, scale=token_count / 2048)


def create_assertion(**tolerances):
    return lambda expected, actual: np.testing.assert_allclose(actual, expected, **tolerances)


def create_embedding_benchmark(
    model_name, text_kind, text_count, precision, targets=None, is_quick=False
):
    targets = targets or DEFAULT_TARGETS[precision]

    @define_job(
        f"{model_name}, {text_count:,} {text_kind} texts, {precision}",
        create_assertion(atol=1e-5 if precision == "float32" else 0.01, rtol=0),
        targets,
        is_quick,
    )
    def prepare_runners():
        texts = TEXT_GENERATORS[text_kind](text_count)
        model = SentenceTransformer(model_name, device="cpu")
        options = {"precision": precision, "device": "cpu", "cache": False}
        return {
            "simcut": Runner(
                lambda: simcut.embed(texts, model_name, **options), np.asarray, rounds=3
            ),
            REFERENCE: Runner(lambda: model.encode(texts), np.asarray, rounds=2),
            ONNX: create_onnx_runner(model, texts) if ONNX in targets else None,
            LINEAR_LAYERS: create_linear_layer_bound(model, texts, getattr(torch, precision)),
        }

    return prepare_runners


test_minilm_small_input = create_embedding_benchmark(
    MINILM, "short", 300, "float32", {REFERENCE: None, LINEAR_LAYERS: None}, is_quick=True
)
test_minilm_short = create_embedding_benchmark(MINILM, "short", 2000, "float32")
test_minilm_mixed = create_embedding_benchmark(MINILM, "mixed-length", 800, "float32")
test_mpnet_short = create_embedding_benchmark(MPNET, "short", 400, "float32")
test_mpnet_mixed = create_embedding_benchmark(MPNET, "mixed-length", 150, "float32")
test_minilm_bfloat16 = create_embedding_benchmark(MINILM, "short", 2000, "bfloat16")
test_mpnet_bfloat16 = create_embedding_benchmark(MPNET, "short", 400, "bfloat16")


@define_job(f"{MINILM}, 3,000 short texts, cached", create_assertion(atol=1e-6), {UNCACHED: 100})
def test_cache_hits():
    texts, directory = generate_short_texts(3000), tempfile.TemporaryDirectory()
    return {
        "simcut": Runner(lambda: simcut.embed(texts, cache=directory.name), np.asarray),
        UNCACHED: Variant(lambda: simcut.embed(texts, cache=False), np.asarray, rounds=2),
    }


@define_job(f"{MINILM}, 200 texts, one per call", create_assertion(atol=1e-5), {REFERENCE: None})
def test_single_text_calls():
    texts, model = generate_short_texts(200), SentenceTransformer(MINILM, device="cpu")

    def embed_texts():
        with tempfile.TemporaryDirectory() as cache_directory:
            return [simcut.embed(text, cache=cache_directory)[0] for text in texts]

    return {
        "simcut": Runner(embed_texts, np.asarray, rounds=3),
        REFERENCE: Runner(lambda: [model.encode(text) for text in texts], np.asarray, rounds=3),
    }
