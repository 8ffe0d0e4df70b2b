"""Reads the layout of a model directory or hub snapshot from its JSON files, without torch."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

MODULES_FILE, PROMPTS_FILE = "modules.json", "config_sentence_transformers.json"
CLASSIFIER_SUFFIX = "ForSequenceClassification"
# Both match only files that loading reads: other files must not change a directory's revision.
WEIGHTS_PATTERN = re.compile(r".*\.(safetensors|index\.json)|(pytorch|adapter)_model.*\.bin")
METADATA_PATTERN = re.compile(
    r".*\.(model|codes|jinja|spm|tiktoken|tokenizer)|(vocab|merges)\.(txt|json)"
    r"|(.*_)?config(_sentence_transformers)?\.json"
    r"|(modules|tokenizer|added_tokens|special_tokens_map|chat_template|tekken|byte_maps|emoji"
    r"|(entity|target)_vocab|vocab-(src|tgt)|word_(shape|pronunciation))\.json"
)
# By configuration file, the key that can name another directory to load.
_REFERENCE_KEYS = {
    "adapter_config.json": "base_model_name_or_path",
    "sentence_bert_config.json": "tokenizer_name_or_path",
}


class Module(NamedTuple):
    """A sentence-transformers module."""

    class_path: str
    directory: Path

    @property
    def class_name(self) -> str:
        return self.class_path.rpartition(".")[2]


def read_config(path: Path, expected_type: type = dict) -> Any:
    """Return the JSON value in `path`, or an empty one if it is invalid, which loading reports."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return expected_type()
    return value if isinstance(value, expected_type) else expected_type()


def list_modules(directory: Path) -> list[Module]:
    """Return the modules in modules.json, without sub-modules; empty for a transformers model."""
    entries = read_config(directory / MODULES_FILE, list)
    paths = [(item.get("path"), item.get("type")) for item in entries if isinstance(item, dict)]
    return _create_modules(directory, paths)


def list_nested_modules(directory: Path) -> list[Module]:
    """Return the modules in modules.json, then the sub-modules of each Router at any depth."""
    modules = list_modules(directory)
    for module in modules:  # also visits the appended sub-modules
        if module.class_name in ("Router", "Asym"):
            config = read_config(module.directory / "router_config.json")
            types = (config or read_config(module.directory / "config.json")).get("types")
            if isinstance(types, dict):
                children = _create_modules(module.directory, list(types.items()))
                modules += [child for child in children if child.directory != module.directory]
    return modules


def _create_modules(parent: Path, paths: list[tuple[Any, Any]]) -> list[Module]:
    """`paths` holds (relative path, class path) pairs. Loading rejects those that are omitted."""
    return [
        Module(str(class_path), parent / path)
        for path, class_path in paths
        if isinstance(path, str) and ".." not in Path(path).parts and not Path(path).anchor
    ]


def list_loaded_files(directory: Path) -> list[Path]:
    """Return the files that loading `directory` reads, apart from remote code, in digest order."""
    # Stored revisions depend on this list's order and duplicates.
    subdirectories = {module.directory for module in list_modules(directory)} - {directory}
    paths = [*directory.glob("*"), *(path for item in subdirectories for path in item.rglob("*"))]
    nested = {module.directory for module in list_nested_modules(directory)} - {directory}
    paths += {path for item in nested - subdirectories for path in item.glob("*")} - {*paths}
    for path in paths.copy():
        if key := _REFERENCE_KEYS.get(path.name):
            reference = read_config(path).get(key)
            if reference and Path(str(reference)).resolve() != path.parent.resolve():
                paths += Path(str(reference)).glob("*")
    return sorted(
        path
        for path in paths
        if (METADATA_PATTERN.fullmatch(path.name) or WEIGHTS_PATTERN.fullmatch(path.name))
        and path.is_file()
    )


def is_cross_encoder(directory: Path) -> bool:
    """Return whether the model was saved as a cross-encoder, or as a classifier without pooling."""
    if read_config(directory / PROMPTS_FILE).get("model_type") == "CrossEncoder":
        return True
    if len(list_modules(directory)) > 1:
        return False
    return CLASSIFIER_SUFFIX in str(read_config(directory / "config.json").get("architectures"))


def is_static_model(directory: Path) -> bool:
    """Return whether the first module looks up token vectors without a transformers tokenizer."""
    for module in list_modules(directory)[:1]:
        if module.class_name == "WordEmbeddings":
            config = read_config(module.directory / "wordembedding_config.json")
            return not str(config.get("tokenizer_class")).endswith("TransformersTokenizerWrapper")
        return module.class_name in ("StaticEmbedding", "BoW")
    return False
