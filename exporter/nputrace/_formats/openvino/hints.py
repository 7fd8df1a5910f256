"""What the analysis must know about OpenVINO."""

from nputrace._model.hints import Hints

HINTS = Hints(no_ops_note="Run benchmark_app with -pc to see the layers.")
