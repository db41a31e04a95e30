"""Text as tokens. A word is two hashes of itself (Svenstrup et al. 2017, arXiv 1709.03933), so there is no vocabulary
to build or store, and a word that only the test has still gets a token of its own."""

import hashlib
import re
from functools import lru_cache

import numpy as np

from outrider.core.notes import warn
from outrider.core.spec import ObsSpec

_BUCKETS = 256
"""For each hash. Bucket 0 stands for no word."""


def token_spec(words: int) -> ObsSpec:
    return ObsSpec("tokens", (words, 2), (_BUCKETS, _BUCKETS))


def tokens(text: str, words: int) -> np.ndarray:
    """uint8 [words, 2]. A punctuation mark counts as a word."""
    hashes = _hashes(text)
    if len(hashes) > words:
        warn(f"A text of the observation is longer than {words} words, and its end is not read. Raise env.words.")
    padded = np.zeros((words, 2), np.uint8)
    padded[: len(hashes)] = hashes[:words]
    return padded


@lru_cache(maxsize=4096)
def _hashes(text: str) -> np.ndarray:
    digests = [hashlib.blake2b(word.encode(errors="replace"), digest_size=4).digest() for word in _words(text)]
    return (np.frombuffer(b"".join(digests), "<u2").reshape(-1, 2) % (_BUCKETS - 1) + 1).astype(np.uint8)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text)
