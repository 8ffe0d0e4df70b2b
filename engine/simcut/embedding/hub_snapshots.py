"""Finds a hub model's snapshot in the Hugging Face cache, and downloads the files that it lacks.

The libraries substitute defaults for a missing configuration or vocabulary file, so a partial
snapshot would load and give other vectors under the same revision. Missing weights always raise.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from simcut.embedding.model_files import (
    METADATA_PATTERN,
    MODULES_FILE,
    PROMPTS_FILE,
    WEIGHTS_PATTERN,
    Module,
    list_nested_modules,
)

_SENTENCE_CONFIG_FILES = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
_VOCABULARY_FILES = (
    *("tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model"),
    *("spiece.model", "sentencepiece.bpe.model", "spm.model"),
)
_TOKENIZER_FILES = [("tokenizer_config.json",), _VOCABULARY_FILES]
# By module class. One file of each tuple is required. Other classes raise if a file is missing.
_REQUIRED_FILES: dict[str, list[tuple[str, ...]]] = {
    "AutoModel": [("config.json", "adapter_config.json"), *_TOKENIZER_FILES],
    "Transformer": [
        ("config.json", "adapter_config.json"),
        _SENTENCE_CONFIG_FILES,
        *_TOKENIZER_FILES,
    ],
    "CLIPModel": [("config.json",), *_TOKENIZER_FILES],
    "StaticEmbedding": [("tokenizer.json",)],
    "WordEmbeddings": [
        ("wordembedding_config.json",),
        (*_VOCABULARY_FILES, "whitespacetokenizer_config.json", "phrasetokenizer_config.json"),
    ],
    "Router": [("router_config.json", "config.json")],
    **{name: [("config.json",)] for name in ("Asym", "Pooling", "Dense", "WeightedLayerPooling")},
}


def _get_cache_directory() -> str | None:
    return os.environ.get("SENTENCE_TRANSFORMERS_HOME")


def find_snapshot(repository: str, revision: str | None) -> Path | None:
    """Return the directory of a cached snapshot, which may be partial. Makes no request."""
    from huggingface_hub import try_to_load_from_cache

    for file in (MODULES_FILE, "config.json"):
        path = try_to_load_from_cache(repository, file, _get_cache_directory(), revision)
        if isinstance(path, str):
            return Path(path).parent
    return None


def create_snapshot(repository: str, revision: str | None) -> Path | None:
    """Download the first file of a snapshot. Return its directory, or None if the hub has none."""
    for file in (MODULES_FILE, "config.json"):
        try:
            return _download_file(repository, file, revision).parent
        except Exception as error:  # each HTTP library raises different types
            response = getattr(error, "response", getattr(error.__cause__, "response", None))
            if getattr(response, "status_code", None) not in (401, 403, 404):
                raise
    return None


def _download_file(repository: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(
        hf_hub_download(repository, file, revision=revision, cache_dir=_get_cache_directory())
    )


def find_missing_files(snapshot: Path) -> list[list[Path]]:
    """Return each group of alternative files that is neither downloaded nor known not to exist."""
    groups = (
        [directory / name for name in names]
        for directory, names in _iterate_required_files(snapshot)
        if not any((directory / name).exists() for name in names)
    )
    return [
        paths
        for paths in groups
        if not all(_get_marker_path(snapshot, path).exists() for path in paths)
    ]


def _iterate_required_files(snapshot: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    if not (modules := list_nested_modules(snapshot)):
        modules = [Module("AutoModel", snapshot)]
        # `hf download` fetches .gitattributes with the whole repository, and records no 404s.
        has_modules = any(
            (snapshot / name).exists() for name in ("1_Pooling", *_SENTENCE_CONFIG_FILES)
        )
        if has_modules or not (snapshot / ".gitattributes").exists():
            yield snapshot, (MODULES_FILE,)
    elif not modules[0].class_path.startswith("sentence_transformers.models."):
        yield snapshot, (PROMPTS_FILE,)  # optional only in repositories with the legacy class paths
    for module in modules:
        for names in _REQUIRED_FILES.get(module.class_name, ()):
            yield module.directory, names
        if (module.directory / "vocab.json").exists():
            yield module.directory, ("merges.txt", "tokenizer.json")


def _get_marker_path(snapshot: Path, path: Path) -> Path:
    """Return the file by which the Hugging Face cache records that `path` is not in the repository."""
    return snapshot.parents[1] / ".no_exist" / snapshot.name / path.relative_to(snapshot)


def complete_snapshot(repository: str, snapshot: Path, include_weights: bool = False) -> None:
    """Download the modules' configuration and tokenizer files, and optionally their weights."""
    from huggingface_hub import list_repo_files

    files = {snapshot / file: file for file in list_repo_files(repository, revision=snapshot.name)}
    pending = [
        path
        for path in files
        if METADATA_PATTERN.fullmatch(path.name)
        or (include_weights and WEIGHTS_PATTERN.fullmatch(path.name))
        if not (path.suffix == ".bin" and path.with_name("model.safetensors") in files)
    ]
    required = {path for paths in find_missing_files(snapshot) for path in paths}
    pending.sort(key=required.__contains__)  # so an interrupted download is still seen as partial
    directories: set[Path] = set()
    # modules.json and each Router's configuration name more directories.
    while (
        new := {snapshot, *(item.directory for item in list_nested_modules(snapshot))} - directories
    ):
        directories |= new
        for path in pending:
            if path.parent in new and not path.exists():
                _download_file(repository, files[path], snapshot.name)
    with contextlib.suppress(OSError):  # a read-only cache repeats the listing on the next call
        for path in {path for paths in find_missing_files(snapshot) for path in paths} - {*files}:
            (marker_path := _get_marker_path(snapshot, path)).parent.mkdir(
                parents=True, exist_ok=True
            )
            marker_path.touch()
