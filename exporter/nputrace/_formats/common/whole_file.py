"""Load a binary file that must be in memory as a whole, within a limit on its size."""

from io import BytesIO

from nputrace._input import limits
from nputrace._input.source import Source


def read_whole(source: Source, max_bytes: int, remedy: str) -> bytes:
    """Return the file's decompressed bytes. The limit grows with the memory that is allowed."""

    def check(size: int) -> None:
        if limits.exceeds(size, max_bytes):
            cause = f"it must be read as a whole, and is over {limits.scaled(max_bytes) >> 20} MiB"
            raise limits.too_large(cause, remedy, None)

    check(source.size)
    content = BytesIO()  # unlike joining the blocks, this never holds the file twice
    for block in source.blocks():
        check(content.tell() + len(block))
        content.write(block)
    return content.getvalue()
