"""Locates named models and reads their metadata. Only `ModelSource.load_model` imports torch."""

import functools
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simcut.core.errors import InputError
from simcut.core.identity import DIRECTORY_REVISION_PREFIX, HUB_NAMESPACE, is_hub_name
from simcut.embedding import hub_snapshots
from simcut.embedding.model_files import (
    CLASSIFIER_SUFFIX,
    PROMPTS_FILE,
    is_cross_encoder,
    list_loaded_files,
)
from simcut.io.versioned_json import read_versioned_json

# Written to the model directory by `train`.
TRAINING_METADATA_FILE, TRAINING_METADATA_VERSION = "simcut.json", 1


@dataclass(frozen=True)
class ModelSource:
    name: str
    location: str  # a hub repository id or a directory
    revision: str  # the hub's commit hash, or a digest of the directory
    directory: Path

    def read_prompts(self) -> tuple[dict[str, str], str]:
        """Return the model's prompts by name, and its default prompt."""
        try:
            path = self.directory / PROMPTS_FILE
            config = json.loads(path.read_bytes()) if path.exists() else {}
            prompts, default = config.get("prompts") or {}, config.get("default_prompt_name")
            return prompts, prompts.get(default) or get_default_prompt(self.name)
        except (ValueError, AttributeError) as error:
            raise _make_load_error(self.name, f"its {PROMPTS_FILE} is corrupt.") from error

    def load_model(self, trust_remote_code: bool, as_cross_encoder: bool = False) -> Any:
        """Load the model on the CPU. A fully downloaded model loads without hub requests."""
        from sentence_transformers import CrossEncoder, SentenceTransformer

        # sentence-transformers prefers any path to the hub repository with the same name.
        is_path = Path(self.location).exists()
        load_transformer = functools.partial(
            CrossEncoder if as_cross_encoder else SentenceTransformer,
            str(self.directory) if is_path else self.location,
            revision=None if is_path else self.revision,
            device="cpu",
            trust_remote_code=trust_remote_code,
        )
        try:
            try:
                return load_transformer(local_files_only=True)
            except Exception:  # the weights are downloaded on the first cache miss
                if is_path and self.location != str(self.directory):
                    hub_snapshots.complete_snapshot(self.location, self.directory, True)
                return load_transformer()
        except Exception as error:  # the hub, transformers and torch each raise different types
            cause = str(error).strip().split("\n")[0]
            if "trust_remote_code" in str(error) and not trust_remote_code:
                cause = "it requires custom code" + (
                    ", which a verifier never runs."
                    if as_cross_encoder
                    else ". If you trust its authors, pass trust_remote_code=True (--trust-remote-code)."
                )
            raise _make_load_error(self.name, cause) from error


def is_local_directory(name: str) -> bool:
    """Return whether the normalized model `name` is a directory rather than a hub name."""
    return Path(name).is_absolute() and Path(name).is_dir()


def locate_model(name: str, revision: str | None = None) -> ModelSource:
    """Resolve the normalized `name` to a directory or a hub snapshot that holds an embedding model."""
    source = _locate_source(name, revision)
    if is_cross_encoder(source.directory):
        raise _make_cross_encoder_error(name)
    return source


def locate_cross_encoder(name: str, revision: str | None = None) -> ModelSource:
    """Resolve the normalized `name` to a directory or a hub snapshot that holds a cross-encoder."""
    source = _locate_source(name, revision)
    if not is_cross_encoder(source.directory):
        raise InputError(
            f"verifier={name!r} is not a cross-encoder: it has no head that scores a pair of texts. "
            "Pass an embedding model as model (--model)."
        )
    return source


def _locate_source(name: str, revision: str | None) -> ModelSource:
    return (_locate_directory if is_local_directory(name) else _locate_snapshot)(name, revision)


def _locate_directory(name: str, revision: str | None) -> ModelSource:
    actual_revision = compute_directory_revision(name)
    if (metadata_path := Path(name, TRAINING_METADATA_FILE)).exists():
        metadata = read_versioned_json(metadata_path, "model", TRAINING_METADATA_VERSION)
        if metadata.get("revision") != actual_revision:
            hint = f"If that is intended, delete {TRAINING_METADATA_FILE}."
            raise _make_load_error(name, f"its files have changed since training. {hint}")
    if revision not in (None, actual_revision):
        raise InputError(
            f"model={name!r} has revision {actual_revision!r}, but revision {revision!r} is required. "
            "Choose a new threshold for this model, and embed any stored vectors again."
        )
    return ModelSource(name, name, actual_revision, Path(name))


def _locate_snapshot(name: str, revision: str | None) -> ModelSource:
    """Return a snapshot that lacks at most its weights. A cached, complete one needs no request."""
    if not is_hub_name(name):
        raise _make_load_error(name, "no such directory.")
    repositories = (name,) if "/" in name else (HUB_NAMESPACE + name, name)
    for get_snapshot in hub_snapshots.find_snapshot, hub_snapshots.create_snapshot:
        for repository in repositories:
            try:
                snapshot = get_snapshot(repository, revision)
            except Exception as error:  # each HTTP library raises different types
                cause = "it is not downloaded, and the hub is unreachable."
                raise _make_load_error(name, cause) from error
            if snapshot:
                _ensure_complete_snapshot(name, repository, snapshot)
                return ModelSource(name, repository, snapshot.name, snapshot)
    suffix = f" at revision {revision!r}" if revision else ""
    raise _make_load_error(
        name,
        f"it is neither a directory with a model nor a hub model{suffix}. Check the name, and log "
        "in (hf auth login) if it is private or gated.",
    )


def _ensure_complete_snapshot(name: str, repository: str, snapshot: Path) -> None:
    if missing_files := hub_snapshots.find_missing_files(snapshot):
        try:
            hub_snapshots.complete_snapshot(repository, snapshot)
        except Exception as error:
            names = ", ".join(paths[0].relative_to(snapshot).as_posix() for paths in missing_files)
            cause = str(error).strip().split("\n")[0]
            raise _make_load_error(
                name,
                f"it is partly downloaded (missing: {names}). Run again with access to the hub. "
                f"The download failed with: {cause}",
            ) from error


def reject_cross_encoder_object(model: Any) -> None:
    """Raise InputError for a cross-encoder, or a SentenceTransformer that was loaded from one."""
    class_names = [base.__name__ for base in type(model).__mro__]
    if "CrossEncoder" in class_names or class_names[0].endswith(CLASSIFIER_SUFFIX):
        raise _make_cross_encoder_error(class_names[0])
    config: Any = model.config if "SentenceTransformer" in class_names else None
    if CLASSIFIER_SUFFIX in str(getattr(config, "architectures", None)):
        # Loading adds mean pooling, so only the files show whether the model has its own.
        directory: Path | None = Path(name := config.name_or_path)
        if not Path(name).is_dir() and is_hub_name(name):
            directory = hub_snapshots.find_snapshot(name, None)
        if name and directory and is_cross_encoder(directory):
            raise _make_cross_encoder_error(name)


def _make_cross_encoder_error(name: str) -> InputError:
    return InputError(
        f"{name!r} is a cross-encoder: it scores a pair of texts, and has no vector for one text. "
        "It is usable only as a verifier: pass it as verifier (--verifier), not as model."
    )


def _make_load_error(name: str, cause: str) -> InputError:
    return InputError(f"Cannot load the model {name!r}: {cause}")


def compute_directory_revision(directory: str) -> str:
    """Return a SHA-256 digest of the model files in `directory`."""
    digest = hashlib.sha256()
    for path in list_loaded_files(Path(directory)):
        stat = path.stat()
        digest.update(_hash_file(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return f"{DIRECTORY_REVISION_PREFIX}{digest.hexdigest()}"


@functools.lru_cache(maxsize=64)
def _hash_file(path: Path, *stat_key: int) -> bytes:
    """Return the SHA-256 digest of `path`. `stat_key` only invalidates the memoized result."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def get_default_prompt(name: str) -> str:
    """Return the prompt that e5 models were trained with but do not declare; empty for other models."""
    pattern = r"(^|[/\\_-])e5-(small|base|large)(-v2|-unsupervised)?([/\\]snapshots[/\\]\w+)?$"
    return "query: " if re.search(pattern, name, re.IGNORECASE) else ""
