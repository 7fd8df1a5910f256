"""Deflate and gzip, with ISA-L where it is installed. zlib takes half of a conversion's time."""

try:
    from isal import isal_zlib as zlib
except ImportError:  # it has no wheels for 32-bit Arm
    import zlib  # type: ignore[no-redef]

GZIP_MAGIC = b"\x1f\x8b"  # no plain batch of spans begins like this
_GZIP_WRAPPER = 31


def deflated(content: bytes) -> bytes:
    return zlib.compress(content, 1)


def compressed(body: bytes) -> bytes:
    return body if body.startswith(GZIP_MAGIC) else zlib.compress(body, 1, _GZIP_WRAPPER)


def plain(body: bytes) -> bytes:
    return zlib.decompress(body, _GZIP_WRAPPER) if body.startswith(GZIP_MAGIC) else body


def is_readable(body: bytes) -> bool:
    try:
        plain(body)
    except zlib.error:  # type: ignore[misc]  # ISA-L's stubs do not say that it is an exception
        return False
    return True


def checksum(content: bytes, before: int = 0) -> int:
    """Return the CRC-32, continuing from that of the bytes `before` it."""
    return zlib.crc32(content, before)
