"""The settings that `nputrace record` sends to the child process which runs a model file."""

from typing import Any, NamedTuple


class ModelJob(NamedTuple):
    model: str
    runtime: str
    #: An execution provider of ONNX Runtime, or a device of OpenVINO, and its options.
    device: str
    options: dict[str, Any]
    threads: int
    shapes: dict[str, list[int]]
    #: The path of an `.npz` file.
    inputs: str | None
    #: Where the capture goes.
    directory: str = ""
    takes_turns: bool = False
