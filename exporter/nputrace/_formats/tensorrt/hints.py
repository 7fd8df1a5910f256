"""What the analysis must know about TensorRT."""

from nputrace._model.hints import COPY_OPS, Hints

HINTS = Hints(
    abridged_tables=True,
    advice={
        "fallback": "These layers ran on the GPU, and the build's log says why the DLA declined "
        "them. Change or replace them. Without --allowGPUFallback, the build fails until none is "
        "left."
    },
    copy_ops=rf"{COPY_OPS}|Reformatting CopyNode .*|.* (?:input|output) reformatter \d+",
    # It can be twenty times as long as the DLA's partition, whose row seems to be only the launch.
    wait_ops="from nvm",
    copy_levels="(?:In|Out)put",
    no_ops_note="Run trtexec with --dumpProfile --separateProfileRun to see the layers. "
    "Those that were compiled into one ForeignNode have no times of their own.",
)
