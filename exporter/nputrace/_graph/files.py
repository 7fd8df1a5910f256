"""Load an ONNX or TFLite file, and cache it for all the captures that name it. It is never run."""

import mmap
import os
import stat
from functools import lru_cache
from pathlib import Path

from nputrace._graph.layers import Graph

#: Protobuf holds no more. A larger ONNX model keeps its weights in other files.
_MOST_ONNX_BYTES = 2**31
_GIVE_A_MODEL = "give the ONNX or TFLite file from which the profiled model was built"


class GraphError(Exception):
    """A model file cannot be used. `cause` is printed after the file's name, as in "is empty"."""

    def __init__(self, cause: str, remedy: str = _GIVE_A_MODEL) -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy


def read_graph(path: Path) -> Graph:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            raise GraphError("is empty" if stat.S_ISREG(status.st_mode) else "is not a file")
        found = _read(os.path.realpath(path), status.st_size, status.st_mtime_ns)
    except (OSError, ValueError) as error:
        cause = f"cannot be read: {getattr(error, 'strerror', None) or error}"
        raise GraphError(cause, "check the path and its permissions") from error
    if isinstance(found, GraphError):
        raise GraphError(found.cause, found.remedy)
    return found


@lru_cache(maxsize=8)
def _read(path: str, size: int, modified_ns: int) -> Graph | GraphError:
    """Parse a model file. An error is returned, not raised, so that it is cached as a graph is.

    `modified_ns` is only a part of the cache's key.
    """
    with Path(path).open("rb") as file:
        head = file.read(64)
        try:
            if head[4:8] == b"TFL3":
                from nputrace._graph.tflite_file import read_tflite

                return read_tflite(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            # An ONNX file has no mark, but begins with the field that holds its version.
            if head[0] == 0x08 and size < _MOST_ONNX_BYTES:
                from nputrace._graph.onnx_file import read_onnx

                file.seek(0)
                return read_onnx(file.read())
        except ImportError as error:
            return GraphError(f"needs the package {error.name}", "install nputrace[graph]")
        except MemoryError:
            return GraphError("needs more memory than is allowed", "save its weights apart")
        except Exception:  # the parsers raise whatever a wrong offset or length leads to
            return GraphError("is damaged or cut short, or is no model", "copy it again")
    if head.startswith(b"version https://git-lfs"):
        return GraphError("is only a Git LFS pointer", "run git lfs pull")
    return GraphError("is neither an ONNX nor a TFLite model")
