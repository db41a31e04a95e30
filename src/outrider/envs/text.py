"""Text as tokens. A word is two hashes of itself (Svenstrup et al. 2017, arXiv 1709.03933), so there is no vocabulary
to build or store, and a word that only the test has still gets a token of its own."""

import hashlib
import re
from functools import lru_cache
from typing import Literal

import numpy as np

from outrider.core.notes import warn
from outrider.core.spec import ObsSpec

_BUCKETS = 256
"""For each hash. Bucket 0 stands for no word."""
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"  # Thai to Javanese
    "\u3005-\u312f\u3190-\u31ff\u3400-\u9fff\ua000-\ua48f\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"  # CJK, Yi
)
"""The scripts that are written without spaces."""
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|\S")

Splitting = Literal["words", "characters", "runs", "whole"]
"""With `words`, each character of a script without spaces is a word. `characters` also takes apart any text that has
no space. With `runs`, whatever lies between spaces and punctuation is one word. `whole` keeps the bytes."""


def token_spec(words: int) -> ObsSpec:
    return ObsSpec("tokens", (words, 2), (_BUCKETS, _BUCKETS))


def whole_spec(size: int) -> ObsSpec:
    return ObsSpec("text", (size,), (256,))


def tokens(text: str, words: int, splitting: Splitting = "words") -> np.ndarray:
    """uint8 [words, 2]. A punctuation mark counts as a word. A `whole` text is so many bytes instead."""
    if splitting == "whole":
        return _bytes(text, words)
    hashes = _hashes(text, splitting)
    if len(hashes) > words:
        warn(f"A text of the observation is longer than {words} words, and its end is not read. Raise env.words.")
    padded = np.zeros((words, 2), np.uint8)
    padded[: len(hashes)] = hashes[:words]
    return padded


def _bytes(text: str, size: int) -> np.ndarray:
    encoded = text.encode(errors="replace")
    if len(encoded) > size:
        warn(f"A text of the observation is longer than {size} bytes, and its end is not read. Raise env.words.")
    return np.frombuffer(encoded[:size].ljust(size, b"\0"), np.uint8)


@lru_cache(maxsize=4096)
def _hashes(text: str, splitting: Splitting) -> np.ndarray:
    words = _words(text, splitting)
    digests = [hashlib.blake2b(word.encode(errors="replace"), digest_size=4).digest() for word in words]
    return (np.frombuffer(b"".join(digests), "<u2").reshape(-1, 2) % (_BUCKETS - 1) + 1).astype(np.uint8)


def _words(text: str, splitting: Splitting) -> list[str]:
    if splitting == "runs":
        return re.findall(r"\w+|\S", text)
    if splitting == "characters" and len(text.split()) == 1:
        return list(text.strip())
    return _WORD.findall(text)
