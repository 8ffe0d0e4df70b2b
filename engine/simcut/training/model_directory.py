"""Validation and atomic creation of a trained model's output directory."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from simcut.core.errors import InputError
from simcut.embedding.model_sources import (
    TRAINING_METADATA_FILE,
    TRAINING_METADATA_VERSION,
    compute_directory_revision,
)
from simcut.io.atomic_write import check_output_path
from simcut.io.versioned_json import add_format_header, write_versioned_json
from simcut.training.trained_pairs import write_pair_digests


def check_output_directory(path: Path) -> None:
    """Raise InputError unless `save_model` can rename a sibling directory to `path`."""
    if path.is_dir() and any(path.iterdir()):
        raise InputError(
            f"out={path} (--out) is not empty, and rules may reference a model in it. "
            "Pass a new or empty directory."
        )
    if path == Path.cwd() or path.is_mount():
        raise InputError(
            f"out={path} (--out) is the working directory or a mount point, which cannot be "
            "replaced. Pass a new subdirectory."
        )
    check_output_path(path / TRAINING_METADATA_FILE)
    check_output_path(path.parent / TRAINING_METADATA_FILE)


def save_model(
    network: Any, metadata: dict[str, Any], pair_digests: np.ndarray, loss_figure: Any, path: Path
) -> None:
    """Write all files to a staging directory, then rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent) as parent:
        network.save(str(staging := Path(parent, "model")), create_model_card=False)
        fields = metadata | {"revision": compute_directory_revision(str(staging))}
        content = add_format_header("model", TRAINING_METADATA_VERSION, fields)
        write_versioned_json(staging / TRAINING_METADATA_FILE, content)
        write_pair_digests(staging, pair_digests)
        loss_figure.savefig(staging / "losses.png", dpi=150)
        for weights_path in staging.rglob("*.safetensors"):  # created with owner-only permissions
            shutil.copymode(staging / TRAINING_METADATA_FILE, weights_path)
        if path.is_dir():
            path.rmdir()
        staging.rename(path)
