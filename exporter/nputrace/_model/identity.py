"""Ids are hashes, so converting or sending something again gives the same ones."""

import hashlib


def _hash(content: tuple[object, ...], size: int) -> bytes:
    return hashlib.blake2b(ascii(content).encode(), digest_size=size).digest()


def trace_ids(*identity: object) -> tuple[bytes, int]:
    """A trace id, and the first of its span ids, from which the others count up."""
    digest = _hash(identity, 24)
    # 62 bits and never zero, which leaves room to count without wrapping.
    return digest[:16], (int.from_bytes(digest[16:]) >> 2) + 1


def capture_id(*identity: object) -> str:
    return _hash(identity, 8).hex()
