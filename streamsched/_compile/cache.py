"""A disk cache of compiler output, shared by every process of one user.

There are no locks. An entry is renamed into place whole, and processes that race write the same
thing. The cache only ever saves time: whatever goes wrong with it, the source is compiled.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from .includes import find_headers
from .source import Source

#: Past this many bytes, the entries that have gone longest without use are deleted.
MAX_BYTES = 1 << 30

_FORMAT = "streamsched cache 4"
_SUFFIX = ".kernel"
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def cache_folder() -> Path:
    chosen = os.environ.get("STREAMSCHED_CACHE_DIR")
    return Path(chosen) if chosen else platformdirs.user_cache_path("streamsched")


def cached(
    build: Callable[[], bytes],
    sources: Sequence[Source],
    options: Sequence[str],
    identity: Sequence[str | bytes],
) -> bytes:
    """Return what `build` returns, from disk if the same inputs have been built before.

    Headers are followed from each source's folder and from the folders in `options`. `identity`
    holds everything else that the result depends on: the compiler and its version (which stands
    for its own headers), the target, preludes, kernel names and linked images.
    """
    key = _key(sources, options, identity)
    if key is None:
        return build()
    path = cache_folder() / (key.hex() + _SUFFIX)
    payload = _read(path, key)
    if payload is None:
        payload = build()
        # If a header was saved during the build, there is no telling which version was read.
        if _key(sources, options, identity) == key:
            with suppress(OSError):
                _write(path, key, payload)
                _trim(path.parent)
    return payload


def _key(
    sources: Sequence[Source], options: Sequence[str], identity: Sequence[str | bytes]
) -> bytes | None:
    """Return a digest of the inputs, or `None` if they cannot all be known."""
    files, complete = find_headers(sources, options)
    if not complete or any(option.startswith(("@", "--options-file")) for option in options):
        return None
    headers = {path: hashlib.sha256(data).digest() for path, data in files.items()}
    texts = [(source.name, source.text) for source in sources]
    parts = (_FORMAT, texts, list(options), list(identity), headers)
    return hashlib.sha256(ascii(parts).encode()).digest()


def _checksum(key: bytes, payload: bytes) -> bytes:
    # With the key in it, a sound entry under the wrong name is refused too.
    return hashlib.sha256(key + payload).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, payload = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
    if checksum != _checksum(key, payload):
        return None
    with suppress(OSError):
        os.utime(path)
    return payload


def _write(path: Path, key: bytes, payload: bytes) -> None:
    # Entries are code that will be run, so the folder is private.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, scratch = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(key, payload) + payload)
        os.replace(scratch, path)
    finally:
        Path(scratch).unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.glob("*" + _SUFFIX)]
    excess = sum(status.st_size for status, _ in entries) - MAX_BYTES
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= status.st_size
