"""Tell whether a file begins with what another read of it, or of its original, saw.

A fingerprint is a size, and a digest of the first and the last bytes up to it, so its cost does
not grow with a log. The first alone would not do: vendors' reports all begin alike.
"""

import hashlib

from nputrace._input.source import Source

_SAMPLE_BYTES = 1 << 16


def fingerprint(source: Source, size: int | None = None) -> str:
    """Of the content, after any decompression, or of its first `size` bytes."""
    if source.is_compressed():
        seen, head, tail = 0, b"", b""
        for block in source.blocks():
            block = block if size is None else block[: size - seen]
            seen += len(block)
            head, tail = head + block[: _SAMPLE_BYTES - len(head)], (tail + block)[-_SAMPLE_BYTES:]
            if seen == size:
                break
    else:
        seen = source.size if size is None else min(size, source.size)
        head = source.stored(0, min(seen, _SAMPLE_BYTES))
        tail = source.stored(max(seen - _SAMPLE_BYTES, 0), seen)
    return f"{seen} ends {hashlib.blake2b(head + tail, digest_size=16).hexdigest()}"


def size_of(known: str | None) -> int:
    return int(known.split()[0]) if known else 0


def extends(source: Source, known: str | None) -> bool:
    if not known or " ends " in known:
        return bool(known) and fingerprint(source, size_of(known)) == known
    # As version 1 of the state has them: of all the stored bytes.
    content, left = hashlib.blake2b(digest_size=16), size_of(known)
    for block in source.stored_blocks():
        content.update(block[:left])
        left -= min(len(block), left)
    return not left and known.endswith(content.hexdigest())
