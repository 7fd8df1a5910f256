"""Tell the slices that only group or await work from the ops, where no category does."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from nputrace._model.records import OP_CACHE_SIZE

#: The process under which PyTorch's first profiler times each op and label again, on the GPU.
OLD_TORCH_DEVICE = "CUDA functions"

_WAIT = re.compile(
    r"(?:cu|hip|ze|xpu|acl)\w*Synchronize\w*|synchronize(?:Stream|Event|Device)?"
    r"|(?:event|stream)_wait"
)
#: MTIA's runtime times a whole request with these, including its wait for the device.
_MTIA_REQUEST = re.compile(r"gif_\w+|predictor_executor::run\b.*")
#: `torch.compile` files these under `cpu_op`, although they only hold ops.
_WRAPPER = re.compile(
    r"Torch-Compiled Region.*|TorchDynamo Cache Lookup|CompiledF(?:unction|xGraph)\w*"
)
_OLD_TORCH_CATEGORIES = ("", "Operator", "cpu_op")
_TORCH_OP = re.compile(r"\w+::\w.*|\w*Backward\d*|triton_.*|autograd::.*")


@dataclass(slots=True)
class Levels:
    """Decides which events are levels and not ops, from signs of which profiler wrote the trace."""

    #: From 1.12, PyTorch gives labels a category. Before, only the lack of a namespace shows one.
    has_label_category: bool
    has_gpu_copy: bool = False
    _torch_tracks: set[tuple[str, str]] = field(default_factory=set)
    _is_xla: bool = False

    def note(self, name: str, category: str, track: tuple[str, str], has_hlo_op: bool) -> None:
        if name.startswith("aten::"):
            self._torch_tracks.add(track)
        self.has_label_category |= category == "user_annotation"
        self.has_gpu_copy |= track[0] == OLD_TORCH_DEVICE
        self._is_xla |= has_hlo_op

    def is_level(self, name: str, category: str, track: tuple[str, str], has_hlo_op: bool) -> bool:
        is_always_level, is_torch_op = _classify(name)
        if not self.has_label_category and track in self._torch_tracks:
            return is_always_level or (category in _OLD_TORCH_CATEGORIES and not is_torch_op)
        # In XLA's traces the ops say that they are. The rest is Python frames and machinery.
        is_host_code = name.startswith("$") or (self._is_xla and not has_hlo_op)
        return is_always_level or (is_host_code and not category)


@lru_cache(maxsize=OP_CACHE_SIZE)
def is_wait(name: str) -> bool:
    return bool(_WAIT.fullmatch(name))


@lru_cache(maxsize=OP_CACHE_SIZE)
def _classify(name: str) -> tuple[bool, bool]:
    is_level = is_wait(name) or _WRAPPER.fullmatch(name) or _MTIA_REQUEST.fullmatch(name)
    return bool(is_level), bool(_TORCH_OP.fullmatch(name))
