"""Knowing again the samples that a model was calibrated on, by digests in its metadata."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from vtasim.graph.ir import Arrays

_KEY = "vtasim.calibrated_on"
_DIGEST_BYTES = 8


def row_digests(feed: Arrays) -> list[str]:
    """One for each row, or one for it all if the inputs have no first axis in common."""
    arrays = [feed[name] for name in sorted(feed)]
    lengths = {array.shape[:1] for array in arrays}
    has_rows = len(lengths) == 1 and lengths != {()}
    return [
        hashlib.blake2b(
            b"".join(np.asarray(part).tobytes() for part in row), digest_size=_DIGEST_BYTES
        ).hexdigest()
        for row in (zip(*arrays, strict=True) if has_rows else [arrays])
    ]


def digest(feed: Arrays) -> bytes:
    """Among the feeds of one model, whose names, shapes and types are all alike."""
    whole = hashlib.sha256()
    for name in sorted(feed):
        whole.update(name.encode())
        whole.update(feed[name].tobytes())
    return whole.digest()


class Digests:
    """Of feeds by name, in their inputs' own types, as `signature.checked` gives them."""

    def __init__(self, metadata: Mapping[str, str] | None = None) -> None:
        self._digests = set((metadata or {}).get(_KEY, "").split())

    def noting(self, feeds: Iterable[Arrays]) -> Iterator[Arrays]:
        for feed in feeds:
            self._digests.update(row_digests(feed))
            yield feed

    def as_metadata(self) -> dict[str, str]:
        return {_KEY: " ".join(sorted(self._digests))}

    def among(self, feed: Arrays, batch_size: int) -> list[bool]:
        """Whether each sample of a run was noted. With a `batch_size` of 1, the run is one."""
        noted = [digest in self._digests for digest in row_digests(feed)]
        return noted if len(noted) == batch_size else [all(noted)] * batch_size
