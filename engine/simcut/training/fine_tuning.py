"""Fine-tuning through sentence-transformers' trainers."""

import contextlib
import random
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import datasets
import numpy as np
import sentence_transformers
import torch
import transformers

from simcut.backends.devices import report_out_of_memory
from simcut.core import display
from simcut.core.errors import InputError
from simcut.embedding.model_sources import ModelSource
from simcut.training import base_models, step_cost
from simcut.training.dataset import TrainingDataset
from simcut.training.history import Hyperparameters, TrainingHistory
from simcut.training.measures import SimilarityHead
from simcut.training.pair_losses import BiEncoderLoss, CrossEncoderLoss, PairLoss
from simcut_kernels.threads import split_range

_MAX_EPOCHS_WITHOUT_IMPROVEMENT = 2
_SCALE_SAMPLE_SIZE = 64
# These parameters are new, so they need far larger steps than pretrained weights do.
_LEARNING_RATES_BY_PATTERN = {"log_scale": 0.02, "emb_layer.param": 0.05, "layer_weights": 0.02}


def fine_tune_model(
    source: ModelSource,
    head: Callable[..., Any] | None,
    pooling: str | None,
    frozen_count: int | None,
    dataset: TrainingDataset,
    hyperparameters: Hyperparameters,
    device: Any,
    rng: np.random.Generator,
) -> tuple[Any, TrainingHistory, int]:
    """Return the model, its history and the truncation count. `head=None` means a cross-encoder."""
    if device.index:
        raise InputError(
            f"device='{device}' (--device): the trainer uses the first visible GPU. "
            f"Set CUDA_VISIBLE_DEVICES={device.index} and pass device='cuda'."
        )
    allocation = f"batch_size={hyperparameters.batch_size}"
    with report_out_of_memory(device, allocation, "lower batch_size"), _restore_random_state():
        loss: PairLoss
        if head is None:
            loss = CrossEncoderLoss(base_models.load_cross_encoder(source), dataset, rng)
        else:
            loss = BiEncoderLoss(base_models.load_bi_encoder(source, pooling), dataset, head)
        model = loss.to(device).model
        step_cost.freeze_lower_layers(model[0].model, frozen_count)
        step_cost.skip_unused_computation(model[0].model, is_classifier=head is None)
        if not any(values.requires_grad for values in model.parameters()):
            raise InputError(
                f"frozen_layers={frozen_count} (--frozen-layers) leaves nothing to train. Lower "
                "it, or pass pooling='token-weights' or 'layer-weights'."
            )
        if isinstance(head, SimilarityHead):
            with torch.no_grad():
                sample_rows = rng.permutation(dataset.training_rows)[:_SCALE_SAMPLE_SIZE]
                head.initialize_scale(*loss.eval().encode_pairs(sample_rows))
        history = _run_trainer(loss, hyperparameters, rng)
    base_models.store_token_weights(model)
    return model, history, loss.truncated_count


@contextlib.contextmanager
def _restore_random_state() -> Iterator[None]:
    """The trainer seeds the global generators of Python and NumPy."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _run_trainer(
    loss: PairLoss, hyperparameters: Hyperparameters, rng: np.random.Generator
) -> TrainingHistory:
    prefix = "CrossEncoder" if isinstance(loss, CrossEncoderLoss) else "SentenceTransformer"

    class Trainer(getattr(sentence_transformers, f"{prefix}Trainer")):  # type: ignore[misc]
        def add_model_card_callback(self, _defaults: Any) -> None:
            """A model card copies training texts, and its callback queries the hub."""

    dataset, batch_size = loss.dataset, hyperparameters.batch_size
    sampler = step_cost.LengthSortedSampler(dataset.training_rows, loss.lengths, batch_size, rng)
    parameter_names = " ".join(name for name, _ in loss.named_parameters())
    with (
        tempfile.TemporaryDirectory() as unused_directory,  # the trainer creates its output_dir
        display.show_progress("Fine-tuning", hyperparameters.epoch_count * len(sampler)) as advance,
    ):
        arguments = Trainer.training_args_class(
            unused_directory,
            num_train_epochs=hyperparameters.epoch_count,
            per_device_train_batch_size=batch_size,
            batch_sampler=lambda *_, **__: sampler,
            learning_rate=hyperparameters.learning_rate,
            learning_rate_mapping={
                pattern: rate
                for pattern, rate in _LEARNING_RATES_BY_PATTERN.items()
                if pattern in parameter_names
            },
            warmup_steps=0.1,
            optim="adamw_torch_fused",
            seed=int(rng.integers(1 << 31)),
            use_cpu=loss.model.device.type == "cpu",
            dataloader_pin_memory=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # DataParallel would multiply batch_size
        callback = _EpochCallback(loss, hyperparameters, advance)
        rows = datasets.Dataset.from_dict({"label": np.arange(len(dataset.targets))})
        trainer = Trainer(loss.model, arguments, rows, loss=loss, callbacks=[callback])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.processing_class = None  # or `train` rewrites the configuration's token ids
        trainer.train()
    callback.history.restore_checkpoint()
    return callback.history


class _EpochCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Reports progress, validates after each epoch, and stops early."""

    def __init__(
        self, loss: PairLoss, hyperparameters: Hyperparameters, advance: Callable[[float], None]
    ) -> None:
        self.loss, self.advance_progress = loss, advance
        self.history = TrainingHistory(loss, hyperparameters)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.advance_progress(1)

    def on_epoch_end(self, _arguments: Any, _state: Any, control: Any, **_: Any) -> None:
        loss, history = self.loss, self.history
        training_loss = self._pop_mean_error(len(loss.dataset.training_rows))
        rows = loss.dataset.validation_rows
        rows = torch.from_numpy(rows[np.argsort(loss.lengths[rows], kind="stable")])
        loss.eval()
        with torch.no_grad():
            for span in split_range(len(rows), history.hyperparameters.batch_size):
                loss(None, rows[span])
        history.record_epoch(training_loss, self._pop_mean_error(len(rows)))
        if len(history.losses) - history.epoch >= _MAX_EPOCHS_WITHOUT_IMPROVEMENT:
            control.should_training_stop = True

    def _pop_mean_error(self, pair_count: int) -> float:
        error_sum, self.loss.squared_error_sum = self.loss.squared_error_sum, 0.0
        return float(error_sum) / pair_count
