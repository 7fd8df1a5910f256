"""What the analysis must know about Ethos-N."""

from nputrace._model.hints import FormatHints

HINTS = FormatHints(device_starts=True)
