"""Text operations that precede a cross-encoder pass."""

import itertools
import re
import unicodedata

# The end of a sentence, a label or a line, or a delimiter of JSON, XML or a chat template.
_BOUNDARY = re.compile(r'(?<=[.!?:])\s|(?<=[。！？])|"[:,] ?"|"?[\n{}\[\]<>|]')  # noqa: RUF001
# In characters. Short shared text is context; long shared text hides the difference from the model.
_MIN_TRIMMED_LENGTH, _MAX_CONTEXT_LENGTH = 40, 200
_NUMBER = re.compile(r"\d+(?:,\d{3}(?!\d))*")
_MIN_IDENTIFIER_DIGITS = 3


def _count_shared_characters(first: str, second: str) -> int:
    mismatches = itertools.compress(itertools.count(), map(str.__ne__, first, second))
    return next(mismatches, min(len(first), len(second)))


def _has_words(*texts: str) -> bool:
    return all(any(map(str.isalnum, text)) for text in texts)


def trim_shared_text(first: str, second: str) -> tuple[str, str]:
    """Remove a long shared prefix and suffix, keeping the sentences in which the texts differ."""
    prefix_length = _count_shared_characters(first, second)
    suffixes = first[prefix_length:][::-1], second[prefix_length:][::-1]
    suffix_start = len(first) - _count_shared_characters(*suffixes)
    min_start = max(prefix_length - _MAX_CONTEXT_LENGTH, 0)
    max_end = min(suffix_start + _MAX_CONTEXT_LENGTH, len(first))
    starts = [match.end() for match in _BOUNDARY.finditer(first, min_start, prefix_length)]
    ends = [match.start() for match in _BOUNDARY.finditer(first, suffix_start, max_end)]
    # Where one text only adds a sentence, the other needs a neighboring sentence to be nonblank.
    for end, start in itertools.product([*ends, max_end], [*reversed(starts), min_start]):
        trimmed = first[start:end], second[start : end + len(second) - len(first)]
        if _has_words(*trimmed):
            return trimmed if len(first) - (end - start) >= _MIN_TRIMMED_LENGTH else (first, second)
    return first, second


def has_conflicting_literals(first: str, second: str) -> bool:
    """Return whether each text has a long number, or each an emoji, that the other lacks.

    NLI models often miss a changed digit in a number of several tokens, and have no training on emoji.
    """
    return _has_conflicting_numbers(first, second) or all(
        any(unicodedata.category(character) == "So" for character in set(text) - set(other))
        for text, other in ((first, second), (second, first))
    )


def _has_conflicting_numbers(first: str, second: str) -> bool:
    left, right = (
        [number.replace(",", "") for number in _NUMBER.findall(text)] for text in (first, second)
    )
    unshared = [
        [number for number in numbers if number not in others]
        for numbers, others in ((left, set(right)), (right, set(left)))
    ]
    is_regrouped = "".join(unshared[0]) == "".join(unshared[1])  # 555-0142 and 5550142
    return not is_regrouped and all(
        any(len(number) >= _MIN_IDENTIFIER_DIGITS for number in numbers) for numbers in unshared
    )
