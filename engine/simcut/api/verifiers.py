"""How a rule's verifier combines with a call's arguments."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

from simcut.core.arguments import check_argument
from simcut.core.errors import InputError, check_number
from simcut.embedding.models import EmbedOptions
from simcut.io.decoding import FilePath
from simcut.scoring.rule import RuleSpec, VerifierSpec
from simcut.scoring.verifier import StoredVerifier, Verifier

VerifierArgument = FilePath | Literal[False] | None


def apply_overrides(
    spec: RuleSpec,
    stored: StoredVerifier | None,
    threshold: float | None,
    verifier: VerifierArgument,
    verifier_threshold: float | None,
    options: EmbedOptions,
) -> RuleSpec:
    """Merge a rule's vector-only `spec` and its `stored` verifier with a call's arguments."""
    guarantee = (stored or spec).evidence.get("promise")
    keeps_stages = verifier in (None, "features") or (
        verifier is False and spec.evidence.get("promise")
    )
    if threshold is not None:
        spec = RuleSpec(spec.measure, threshold, spec.trust_truncated)
        stored = stored and stored.override_threshold(threshold)
    if guarantee and not (keeps_stages and threshold is None and verifier_threshold is None):
        spec = replace(spec, voided_guarantee=guarantee)
    if verifier is False:
        stored = None
    elif verifier is not None and not (stored and verifier == stored.name == "features"):
        if verifier != "features":  # that has its own error
            spec.require_threshold()
        stored = create_stored_verifier(verifier, spec.threshold, options)
    if stored is None:
        if verifier_threshold is not None:
            raise InputError(
                f"verifier_threshold={verifier_threshold:g} has no effect without a verifier. Pass "
                "verifier (--verifier), or a rule that has one."
            )
        return spec
    if stored.model and not stored.revision:  # an index and a job must pin one
        name, revision = _resolve_cross_encoder(stored.model, options)
        stored = replace(stored, model=name, revision=revision)
    if verifier_threshold is not None:
        stored = replace(stored, threshold=verifier_threshold, evidence={})

    fallback: RuleSpec | str = spec
    if verifier or verifier_threshold is not None:
        fallback = f"Pass texts, or omit {'verifier' if verifier else 'verifier_threshold'}."
    elif (guarantee := stored.evidence.get("promise")) and not spec.evidence.get("promise"):
        fallback = (
            f"Only with the verifier does the rule guarantee {guarantee}. Pass texts. For "
            "vectors, pass threshold (--threshold), or run compare without the guarantee."
        )
    load_verifier = functools.partial(_load_verifier, stored, tuple(options.items()))
    return replace(
        spec,
        threshold=stored.candidate_threshold,
        evidence=stored.evidence,
        verifier=VerifierSpec(stored, load_verifier, fallback),
    )


def create_stored_verifier(name: Any, threshold: Any, options: EmbedOptions) -> StoredVerifier:
    """Return the cross-encoder `name`, at its current revision, behind `threshold`."""
    if name == "features":
        raise InputError(
            "verifier='features' needs a rule that holds a fitted classifier. `simcut compare` "
            "fits one on labelled pairs. Without labels, use verifier='nli' (--verifier nli)."
        )
    check_argument("verifier", name)
    if name != "nli" and "/" not in str(name) and not Path(name).is_dir():
        raise InputError(
            f"verifier={name!r} is unknown. Pass 'nli', 'features', a cross-encoder's directory or "
            "its hub name with the owner, or False (--verifier none) for no verifier."
        )
    threshold = check_number("threshold", threshold)
    model, revision = _resolve_cross_encoder(name, options)
    return StoredVerifier(
        candidate_threshold=threshold, vector_threshold=threshold, model=model, revision=revision
    )


def _resolve_cross_encoder(name: Any, options: EmbedOptions) -> tuple[str, str | None]:
    from simcut.verification.cross_encoder import CrossEncoderModel

    model = CrossEncoderModel(name, None, options)
    return model.name, model.revision


@functools.lru_cache(maxsize=2)  # repeated calls, as from a semantic cache, load it once
def _load_verifier(stored: StoredVerifier, options: Any) -> Verifier:
    from simcut.verification.verifiers import load_verifier

    return load_verifier(stored, cast(EmbedOptions, dict(options)))
