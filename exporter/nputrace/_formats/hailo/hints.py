"""What the analysis must know about Hailo."""

from nputrace._model.hints import FormatHints

HINTS = FormatHints(
    advice={
        "level-overhead": "The host converts each frame and moves it over PCIe. Give the model "
        "inputs in its own format, and check the link's speed: a Raspberry Pi 5 needs "
        "dtparam=pciex1_gen=3 for PCIe 3.",
    },
    nested_levels=True,
    no_ops_note="hailortcli times no layers. The chip works on several frames at once, so its "
    "throughput does not follow from its latency.",
    no_latency_note="This is the chip's time alone. `hailortcli run --measure-latency "
    "--measure-overall-latency` adds the host's.",
)
