"""What the analysis must know about Ethos-N."""

from nputrace._model.hints import Hints

HINTS = Hints(device_starts=True)
