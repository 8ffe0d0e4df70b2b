"""Find the meaningful characters that a tokenizer discards, such as marks that it strips.

Case, invisible characters and ordinary Latin accents are not meaningful: `café` equals `Cafe`.
Vietnamese and pinyin tones, and the marks of all other scripts, are: `dưa` differs from `dứa`.
"""

import collections
import functools
import operator
import re
import unicodedata
from collections.abc import Callable
from itertools import filterfalse

_TONAL_LETTER = re.compile("[ơưĩũẠ-ỹǍ-ǜ]", re.IGNORECASE)  # used by no European orthography
_SYLLABLE = re.compile(  # of Vietnamese or pinyin, without marks
    "(ngh?|[cgknpstz]h|gi|qu|tr|[bcdđghklmnpqrstvx])?"
    "(([aeiouy]|[iy]e|o[aeo]|u[aeoy]|uye)(ch|ng|nh|[cmnpt])?"
    "|a[iouy]|e[ou]|i[au]|oi|u[iu]|[iy]eu|[ou]a[iy]|uo[iu])"
)
_SHARED_ACCENTS = "àáâãèéêìíòóôõùúýăāēīōū"  # tones in some languages, accents in others
_SYLLABLE_LETTERS = re.compile(f"[a-zđ{_SHARED_ACCENTS}]+")
_TONE_CANDIDATE = re.compile(f"[{_SHARED_ACCENTS}]|{_TONAL_LETTER.pattern}", re.IGNORECASE)
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_EUROPEAN_WORD = re.compile(  # frequent ones that are also such syllables
    "[àáéè]|l[àáì]|thé|[ndstp]é|qué|día|[sma]í|tú|[sd]ì|più|gi[àù]|só|há|vê|[nstpm]ão"
)
_LETTERS = re.compile(r"[^\W\d_]+")
_WORD = re.compile(r"[^\s.,;:!?()\"'«»“”‘’、。，！？]+")  # noqa: RUF001


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i"))  # from Turkish İ


def normalize_text(text: str) -> str:
    """Return `text` without the differences that never carry meaning."""
    text = _fold_case(text)
    if not text.isprintable() or not all(map(_is_visible, _NON_ASCII.findall(text))):
        text = "".join(filter(_is_visible, text))
    return " ".join(text.split())


def fold_accents(text: str) -> str:
    """Return `normalize_text(text)` without Latin accents, unless they are tones."""
    if _is_tonal(text := normalize_text(text)):
        return text
    return "".join(_strip_marks(item) if _is_latin(item) else item for item in text)


@functools.cache
def _is_visible(character: str) -> bool:
    is_format = unicodedata.category(character) in ("Cc", "Cf") and not character.isspace()
    return not is_format and "VARIATION SELECTOR" not in unicodedata.name(character, "")


@functools.lru_cache(maxsize=1 << 16)
def _strip_marks(text: str) -> str:
    characters = unicodedata.normalize("NFD", text)
    return "".join(item for item in characters if unicodedata.category(item)[0] != "M")


@functools.cache
def _is_latin(character: str) -> bool:
    return character.isalpha() and "LATIN" in unicodedata.name(character, "")


@functools.lru_cache(maxsize=1 << 16)
def _is_syllable(word: str) -> bool:
    return bool(_SYLLABLE_LETTERS.fullmatch(word) and _SYLLABLE.fullmatch(_strip_marks(word)))


def _is_tonal(text: str) -> bool:
    """Return whether the Latin accents of the normalized `text` are Vietnamese or pinyin tones."""
    if _TONAL_LETTER.search(text):
        return True
    words = set(_LETTERS.findall(text))
    accented = [*filterfalse(_EUROPEAN_WORD.fullmatch, filterfalse(str.isascii, words))]
    is_mostly_syllables = 2 * sum(map(_is_syllable, accented)) > len(accented)
    return is_mostly_syllables and 3 * sum(map(_is_syllable, words)) >= len(words)


@functools.cache
def _may_be_discarded(character: str) -> bool:
    is_unassigned = unicodedata.category(character) in ("Co", "Cn") or character in "\ufffd\u2581"
    has_mark = _strip_marks(character) != unicodedata.normalize("NFD", character)
    return (is_unassigned or has_mark) and _is_visible(character)


def has_meaningful_marks(text: str) -> bool:
    """Return whether `text` has meaningful characters of a kind that tokenizers discard."""
    if not (characters := [*filter(_may_be_discarded, _NON_ASCII.findall(text))]):
        return False
    if not text.isprintable() or not unicodedata.is_normalized("NFC", text):
        characters = [*filter(_may_be_discarded, _NON_ASCII.findall(normalize_text(text)))]
    if not all(map(_is_latin, characters)):
        return True
    return bool(_TONE_CANDIDATE.search("".join(characters))) and _is_tonal(normalize_text(text))


def needs_multilingual_model(text: str) -> bool:
    """Return whether `text` has tones, or letters of another script than Latin."""
    letters = set(filter(str.isalpha, text))
    return not all(map(_is_latin, letters)) or _is_tonal(normalize_text(text))


class DiscardedTextFinder:
    """Tests each distinct character once: it is discarded if its removal changes no model input.

    `preprocess` returns a comparable form of the model's input for each text.
    """

    def __init__(self, preprocess: Callable[[list[str]], list[object]]) -> None:
        self._preprocess, self._is_discarded = preprocess, dict[str, bool]()

    def find_discarded_words(self, texts: list[str]) -> dict[int, str]:
        """Return, by index, the words of `texts` that lose a meaningful character."""
        rows = [row for row, text in enumerate(texts) if not text.isascii()]
        characters = set(unicodedata.normalize("NFC", " ".join(texts[row] for row in rows)))
        discarded = self._select_discarded(characters | set("".join(characters).casefold()))
        descriptions = {}
        for row in rows if discarded else ():
            text = _fold_case(texts[row])
            if lost := discarded.intersection(text):
                text = normalize_text(text)
                if not _is_tonal(text):
                    lost = {character for character in lost if not _is_latin(character)}
                if lost:
                    descriptions[row] = _describe_words(text, lost)
        return descriptions

    def _select_discarded(self, characters: set[str]) -> set[str]:
        characters = {item for item in characters if not item.isascii() and normalize_text(item)}
        untested = [*(characters - self._is_discarded.keys())]
        probes = [probe for item in untested for probe in _create_probes(item)]
        inputs = self._preprocess(probes)
        self._is_discarded.update(
            zip(untested, map(operator.eq, inputs[::2], inputs[1::2]), strict=True)
        )
        return {character for character in characters if self._is_discarded[character]}


def _create_probes(character: str) -> tuple[str, str]:
    base = _strip_marks(character)
    if base and base != unicodedata.normalize("NFD", character):
        return character, unicodedata.normalize("NFC", base)
    return f"a{character}", "a"


def _describe_words(text: str, lost: set[str]) -> str:
    """List the words with a `lost` character, each with its rank among its unmarked homographs."""
    counts, words = collections.Counter[str](), []
    for word in _WORD.findall(text):
        counts[base := _strip_marks(word)] += 1
        if not lost.isdisjoint(word):
            words.append(f"{word}:{counts[base]}")
    return " ".join(words)
