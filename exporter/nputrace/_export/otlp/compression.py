"""Gzip for requests, with ISA-L: zlib would take half of a conversion's time."""

import gzip

from isal import igzip

from nputrace._export.delivery import GZIP_MAGIC


def compressed(body: bytes) -> bytes:
    return body if body.startswith(GZIP_MAGIC) else bytes(igzip.compress(body, 1, mtime=0))


def plain(body: bytes) -> bytes:
    return gzip.decompress(body) if body.startswith(GZIP_MAGIC) else body
