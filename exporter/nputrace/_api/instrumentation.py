"""Profile a program's inferences from inside it."""

import logging
import os
import sys
from pathlib import Path

from nputrace._record import hook
from nputrace._record.machine import describe_machine


def instrument(
    directory: str | os.PathLike[str] = "nputrace-captures",
    *,
    sample: float = 1.0,
    model: str | None = None,
    board: str | None = None,
    run: str | None = None,
) -> None:
    """Profile the ONNX Runtime and OpenVINO models that this process loads from now on.

    Captures and sidecars go to `directory`. `sample` is the share of calls to profile. A second
    call does nothing, and neither does one under `nputrace record`.
    """
    if not 0 <= sample <= 1:
        raise ValueError(f"sample must be from 0 to 1, not {sample}")
    if hook.ALIAS in sys.modules:
        return
    sys.modules[hook.ALIAS] = hook
    given = {"model": model, "board": board, "run": run}
    hook.install(
        directory=Path(directory).absolute(),
        name=hook.new_name(),
        sample=sample,
        describe=lambda: describe_machine() | {key: name for key, name in given.items() if name},
        warn=logging.getLogger("nputrace").warning,
    )
