"""What the analysis must know about TensorRT."""

from nputrace._model.hints import COPY_OPS, FormatHints, LayerNaming

HINTS = FormatHints(
    naming=LayerNaming(
        separators=r" \+ | \|\| |, |PWN\(|\)+(?=$|,| \+)|\{ForeignNode\[|\.\.\.|\]\}",
        affixes=r"^node_of_|_+my[le]\d+(?:_\d+)*$",
        inserted_ops=r"Reformat|.* (?:to nvm|finish|copy)|reshape_(?:before|after)_.*"
        r"|\[trainStation\d+\]",
        picks_precision=True,
    ),
    suggested_options=("--dumpProfile", "--separateProfileRun", "--useCudaGraph"),
    advice={
        "fallback": "These layers ran on the GPU, and the build's log says why the DLA declined "
        "them. Change or replace them. Without --allowGPUFallback, the build fails until none is "
        "left.",
        "host-bound": "Try --useCudaGraph, which launches all the layers in one call. A larger "
        "batch gives each launch more work. Loops, data-dependent shapes and profiling make the "
        "enqueue wait for the GPU, and then the host is not the limit.",
    },
    advice_by_op={
        ("copies", "input|output"): "These are copies between the host and the GPU. Keep the data "
        "on the GPU, or send less: take 8-bit inputs, and reduce the outputs inside the model.",
    },
    copy_ops=rf"{COPY_OPS}(?: \+ {COPY_OPS})*"
    r"|Reformatting CopyNode .*|.* (?:input|output) reformatter \d+",
    # It can be twenty times as long as the DLA's partition, whose row seems to be only the launch.
    wait_ops="from nvm",
    copy_levels="(?:In|Out)put",
    no_ops_note="Run trtexec with --dumpProfile to see the layers. "
    "With --separateProfileRun, timing them does not slow the latency.",
    no_latency_note="The latency is in trtexec's log, and in the file of --exportTimes. Give "
    "the whole log, or a folder that has only this run's two files.",
)
