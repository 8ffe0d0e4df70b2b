"""The losses of each epoch, and the checkpoint of the selected one."""

import math
from typing import Any, NamedTuple

from simcut.core.errors import InputError


class Hyperparameters(NamedTuple):
    epoch_count: int
    batch_size: int
    learning_rate: float
    keep_best: bool


class TrainingHistory:
    def __init__(self, module: Any, hyperparameters: Hyperparameters) -> None:
        self.hyperparameters = hyperparameters
        self.losses: list[float] = []
        self.validation_losses: list[float] = []
        self.epoch = 0  # one-based, of the checkpoint
        self._parameters = [values for values in module.parameters() if values.requires_grad]
        self._checkpoint: list[Any] = []

    def record_epoch(self, loss: float, validation_loss: float) -> None:
        self.losses.append(loss)
        self.validation_losses.append(validation_loss)
        if not math.isfinite(loss + validation_loss):
            raise InputError(
                f"The loss is not finite in epoch {len(self.losses)}. "
                f"Lower learning_rate={self.hyperparameters.learning_rate} (--learning-rate)."
            )
        if not self.hyperparameters.keep_best or validation_loss == min(self.validation_losses):
            self._checkpoint = [values.detach().to("cpu", copy=True) for values in self._parameters]
            self.epoch = len(self.losses)

    def restore_checkpoint(self) -> None:
        for values, saved_values in zip(self._parameters, self._checkpoint, strict=True):
            values.data.copy_(saved_values)
