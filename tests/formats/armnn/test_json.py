import json

import pytest

from tests.support.armnn import (
    CLOCKS,
    document,
    event,
    old_event,
    profile,
    raw_event,
    simple_profile,
)
from tests.support.trees import END_NS

CONVOLUTION = "NeonConvolution2dWorkload_Execute"
TWO_RUNS = ((1000, 500), (2000, 500))


def workload(name, start=1010, length=100, *children, **options):
    return event(name, [(start, length)], *children, **options)


def test_tree_of_a_current_profile(read):
    kernels = {
        "NeonKernelTimer/0: CpuIm2ColKernel": [20],
        "NeonKernelTimer/1: CpuGemm/a64_8x4": [70],
    }
    npu = "EthosNPreCompiledWorkload"
    execute = workload(
        "Execute",
        1005,
        490,
        workload("input_CopyMemGeneric_Execute", 1010, 8, workload("Synchronize buffers", 1011, 1)),
        workload(f"block_1/Conv2D:0:0_{CONVOLUTION}", 1020, 100, kernels=kernels),
        workload(f"{npu}_Execute", 1130, 300, workload(f"{npu}_Wait", 1140, 280)),
    )
    result = read(
        document(
            workload("optimize_measurements", 100, 40),
            raw_event("loaded_network_measurements", {}),
            workload("inference_measurements", 1000, 500, execute),
        )
    )
    setup, root = result.roots
    assert result.codes == []
    assert (setup.outline(), root.start - setup.start) == ("setup: optimize 0+40", 900_000)
    assert root.outline().splitlines() == [
        "inference: inference 0+500",
        "  level: Execute 5+490",
        "    level: CopyMemGeneric 10+8",
        "      level: Synchronize buffers 11+1",
        "    op: Convolution2d 20+100",
        "      op: CpuIm2ColKernel (~start) 20+20",
        "      op: CpuGemm (~start) 40+70",
        "    subgraph: EthosNPreCompiled 130+300",
        "      subgraph: Wait 140+280",
    ]
    assert root.one("Convolution2d")["npu.op.name"] == "block_1/Conv2D:0:0"
    assert root.one("CpuGemm")["npu.armnn.kernel"] == "NeonKernelTimer/1: CpuGemm/a64_8x4"
    assert root.end == END_NS


@pytest.mark.parametrize(
    ("name", "tier", "span_name", "backend"),
    [
        ("refine_NeonSoftmaxWorkload_Execute", "op", "Softmax", "CpuAcc"),
        ("my_ClWorkload_RefFill_Execute", "op", "Fill", "CpuRef"),
        ("_ClAdditionWorkload_Execute", "op", "Addition", "GpuAcc"),
        ("ClampWorkload_Execute", "op", "Clamp", None),
        ("NPU_head_RefMeanWorkload_Execute", "op", "Mean", "CpuRef"),
        ("AlnpuALHardNPUWorkload_Execute", "subgraph", "AlnpuALHardNPU", None),
        ("SyncMemGeneric_Execute", "level", "SyncMemGeneric", None),
        ("ImportInputs", "level", "ImportInputs", None),
    ],
)
def test_what_a_name_says(read, name, tier, span_name, backend):
    [span] = read(profile(workload(name))).roots[0].one("Execute").children
    assert (span.tier, span.name, span.attributes.get("npu.armnn.backend")) == (
        tier,
        span_name,
        backend,
    )


@pytest.mark.parametrize(
    ("kinds", "fallbacks"),
    [
        (["RefMean", "RefPad"], [None, None]),
        (["NeonMean", "RefPad"], [None, True]),
        (["ClMean", "NeonPad"], [False, True]),
        (["EthosNPreCompiled", "NeonPad"], [None, True]),
    ],
)
def test_fallback_is_work_beside_a_faster_backend(read, kinds, fallbacks):
    workloads = [
        workload(f"{kind}Workload_Execute", 1010 + 100 * n) for n, kind in enumerate(kinds)
    ]
    spans = read(profile(*workloads)).roots[0].one("Execute").children
    assert [span.attributes.get("npu.op.fallback") for span in spans] == fallbacks


def test_timestamps_keep_their_nanoseconds(read):
    def timed(name, times, *children):
        return raw_event(
            name, {key: [time] for key, time in zip(CLOCKS, times, strict=True)}, *children
        )

    inner = timed("Execute", ["0.001000", "9007199254740.993000", "9007199254740.994000"])
    outer = ["1.000000", "9007199254740.500000", "9007199254741.500000"]
    [root] = read(document(timed("inference_measurements", outer, inner))).roots
    assert root.outline().endswith("Execute 0.493+0.001")


def test_old_layout_keeps_repeated_keys_and_its_unit(read):
    layers = [
        old_event(CONVOLUTION, [ms], old_event("NeonKernelTimer/0: NEIm2Col", [250]))
        for ms in (900, 700)
    ]
    execute = old_event("layer_measurements", [1.9], *layers, unit="ms")
    [root] = read(document(old_event("inference_measurements", [2], execute, unit="ms"))).roots
    assert root.outline().splitlines() == [
        "inference: inference 0+2000",
        "  level: Execute (~start) 0+1900",
        "    op: Convolution2d (~start) 0+900",
        "      op: NEIm2Col (~start) 0+250",
        "    op: Convolution2d (~start) 900+700",
        "      op: NEIm2Col (~start) 900+250",
    ]


def test_cumulative_dumps_in_console_output_give_each_inference_once(read):
    result = read(
        "".join(f"Info: run {n} {{\n{simple_profile(n)}output: 0.5 0.25\n" for n in (1, 2, 3))
    )
    assert result.codes == []
    assert [root.duration for root in result.roots] == [500_000, 501_000, 502_000]
    assert result.roots[2].start - result.roots[0].start == 2_000_000


def test_cumulative_dumps_without_timestamps(read):
    dumps = [document(old_event("inference_measurements", [40] * n)) for n in (1, 2, 3)]
    assert len(read("".join(dumps)).roots) == 3


def test_partitions_share_a_clock_but_a_restarted_board_does_not(read):
    partitions = simple_profile(2, start=9_000_000) + simple_profile(2, start=9_000_500)
    roots = read(partitions + simple_profile(1, start=5_000_000)).roots
    starts = [(root.start - roots[0].start) // 1000 for root in roots]
    assert starts == [0, 1000, 500, 1500, 2001]


def test_values_that_a_first_run_kernel_shifted_are_moved_back(read):
    shifted = {
        "NeonKernelTimer/0: Reshape": [30, 61],
        "NeonKernelTimer/1: Gemm": [60, 70],
        CLOCKS[0]: [100, 2010],
        CLOCKS[1]: [1010, 2080],
        CLOCKS[2]: [1110],
    }
    result = read(profile(raw_event(CONVOLUTION, shifted), runs=TWO_RUNS))
    first, second = (root.one("Convolution2d") for root in result.roots)
    assert result.codes == ["repaired"]
    assert [kernel.duration for kernel in first.children] == [30_000, 60_000]
    assert second.outline() == "op: Convolution2d 0+70\n  op: Gemm (~start) 0+61"
    assert second["npu.armnn.printed_duration_ns"] == 2_010_000


def test_a_shift_that_cannot_be_confirmed_is_left_out(read):
    shifted = {
        "NeonKernelTimer/0: Gemm": [60, 70],
        CLOCKS[0]: [100, 2010],
        CLOCKS[1]: [1010, 2999],
        CLOCKS[2]: [1110],
    }
    result = read(profile(raw_event(CONVOLUTION, shifted), runs=TWO_RUNS))
    assert result.codes == ["damaged"]
    assert [len(root.named("Convolution2d")) for root in result.roots] == [1, 0]


def test_padding_for_kernels_that_did_not_run_makes_no_span(read):
    kernels = {
        "NeonKernelTimer/0: Permute": [5],
        "NeonKernelTimer/1: Reshape": [30, 0],
        "NeonKernelTimer/2: Gemm": [60, 61],
    }
    result = read(
        profile(event(CONVOLUTION, [(1010, 100), (2010, 70)], kernels=kernels), runs=TWO_RUNS)
    )
    assert result.codes == []
    assert (
        result.roots[1].one("Convolution2d").outline()
        == "op: Convolution2d 0+70\n  op: Gemm (~start) 0+61"
    )


def test_an_event_of_the_first_run_only_is_reported(read):
    result = read(profile(workload(CONVOLUTION), runs=TWO_RUNS))
    assert result.codes == ["inconsistent"]
    assert [len(root.named("Convolution2d")) for root in result.roots] == [1, 0]


def test_a_32_bit_clock_is_unwrapped(read):
    wrap, late = 2**32 / 1000, 2_147_400
    inner = event(CONVOLUTION, [(late + 200 - wrap, 100)])
    result = read(document(event("inference_measurements", [(late, 500 - wrap)], inner)))
    assert result.codes == ["repaired"]
    assert result.outlines() == ["inference: inference 0+500\n  op: Convolution2d 200+100"]
    assert result.roots[0]["npu.armnn.printed_duration_ns"] == 500_000 - 2**32


def test_times_that_merely_go_back_are_no_wrapped_clock(read):
    result = read(profile(workload(CONVOLUTION, 1010, 9000)))
    assert (result.codes, result.roots[0].duration) == (["overrun"], 500_000)


def test_gpu_kernels_queue_up_and_may_outlast_their_submission(read):
    def submit(start, time):
        return workload(
            "ClAdditionWorkload_Execute",
            start,
            10,
            kernels={"OpenClKernelTimer/0: add GWS[8,4,1]": [time]},
        )

    result = read(profile(submit(1010, 200), submit(1020, 150)))
    first, second = result.roots[0].named("add")
    assert result.codes == []
    assert (first.duration, second.start, second["npu.overruns_parent"]) == (
        200_000,
        first.end,
        True,
    )
    assert first["npu.armnn.global_work_size"] == "8,4,1"
    assert read(profile(submit(1010, 0))).codes == ["missing-detail"]


LAYER = '"GUID": "11",\n"Input 0": {\n"Shape": "[1,8]",\n"Num Dims": "2"\n},\n'


@pytest.mark.parametrize(
    "details",
    [
        f'"Name": "conv" {{\n{LAYER}"BiasEnabled" : "false"\n}},',
        f'"Graph":[\n{{\n"Name": "a "b" c",\n{LAYER}"BiasEnabled" : "false",\n}}\n],',
    ],
    ids=["21.08", "trailing comma"],
)
def test_layer_details_join_by_guid(read, details):
    result = read(profile(workload(CONVOLUTION, guid="11"), details=details))
    op = result.roots[0].one("Convolution2d")
    assert result.codes == []
    names = ("input_0.shape", "input_0.num_dims", "bias_enabled", "guid")
    assert [op[f"npu.armnn.{name}"] for name in names] == ["[1,8]", 2, False, 11]


@pytest.mark.parametrize(
    "garbage", [b"\xff\x00\x01", b'\x90"}\\', b"\x02\n\x03", b"\x02\r\x04\n\x03"]
)
def test_garbage_in_a_kernel_name(read, garbage):
    kernels = {"NeonKernelTimer/0: GARBAGE": [20], "NeonKernelTimer/1: Gemm": [70]}
    result = read(
        profile(workload(CONVOLUTION, kernels=kernels)).encode().replace(b"GARBAGE", garbage)
    )
    spans = result.roots[0].one("Convolution2d").children
    assert [(span.name, span.duration) for span in spans] == [
        ("kernel (~start)", 20_000),
        ("Gemm (~start)", 70_000),
    ]


def test_unescaped_layer_names(read):
    name = 'a "quoted" \\ {layer}'
    assert (
        read(profile(workload(f"{name}_{CONVOLUTION}")))
        .roots[0]
        .one("Convolution2d")["npu.op.name"]
        == name
    )


@pytest.mark.parametrize("options", [{}, {"indent": 2, "sort_keys": True}])
def test_saved_again_by_a_json_tool(read, options):
    text = profile(workload("RefPadWorkload_Execute"), workload("é_RefMeanWorkload_Execute", 1200))
    assert read(json.dumps(json.loads(text), **options)).outlines() == read(text).outlines()


def test_an_excerpt_is_one_synthetic_inference(read):
    text = document(old_event(CONVOLUTION, [90]), old_event(CONVOLUTION, [10]))
    [root] = read(text.replace('\t"ArmNN": {\n', "").removesuffix("}\n")).roots
    assert (root.duration, root["npu.timing"], root["npu.inference.synthetic"]) == (
        100_000,
        "derived",
        True,
    )


def test_a_start_that_disagrees_with_the_duration_is_not_trusted(read):
    odd = raw_event(CONVOLUTION, dict(zip(CLOCKS, ([100], [1200], [1201]), strict=True)))
    result = read(profile(odd))
    assert result.codes == ["inconsistent"]
    assert result.outlines()[0].endswith("Convolution2d (~start) 5+100")


@pytest.mark.parametrize("damage", ["nan", "50Warning: hot"])
def test_a_damaged_duration_shifts_nothing(read, damage):
    result = read(simple_profile(2).replace("\t500.000000,", f"\t{damage},"))
    assert (result.codes, [root.duration for root in result.roots]) == (
        ["repaired"],
        [500_000, 501_000],
    )


def test_a_cut_document_costs_only_itself(read):
    cut = simple_profile(1, start=8_000_000)[:400]
    result = read(f"{cut}\n{simple_profile(2)}")
    assert [(d.code, d.severity) for d in result.diagnostics] == [("cut-short", "warning")]
    assert len(result.roots) == 2


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (simple_profile(1)[:-30], "cut-short"),
        (simple_profile(1)[300:], "damaged"),
        (document(raw_event("inference_measurements", {})), "no-inference"),
        (document(details=f'"Graph":[\n{{\n{LAYER}}}\n]'), "no-inference"),
        ('{"ArmNN": {"a": ' + "[" * 100_000, "limit"),
    ],
    ids=["end", "start", "no run", "details only", "nesting"],
)
def test_what_gives_no_spans_says_why(read, text, code):
    result = read(text)
    assert (result.roots, result.codes) == ([], [code])
    assert result.diagnostics[0].line
