"""What the analysis must know about the frameworks that write Chrome traces."""

from nputrace._model.hints import COPY_OPS, Hints

HINTS = Hints(copy_ops=rf"(?:aten::)?(?:{COPY_OPS}|Copy_|TransData)(?: \(.*)?|Memcpy .*")
