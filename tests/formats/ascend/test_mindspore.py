from tests.support import mindspore


def ops(root):
    return [(span["npu.op.type"], span.duration) for span in root.walk() if span.tier == "op"]


def test_steps_are_in_ticks_of_ten_nanoseconds_and_the_average_row_is_none(read_directory):
    result = read_directory(mindspore.directory())
    assert result.codes == []
    assert [(r["npu.inference.id"], r.duration) for r in result.roots] == [
        (step, 2_000_000) for step in "123"
    ]
    root = result.roots[1]
    assert ops(root) == [("Conv2D", 400_000), ("ReLU", 100_000), ("Collective", 1_000_000)]
    assert root.one("Conv2D").start - root.start == 10_000
    assert root["npu.ascend.tail_us"] == 1180


def test_a_step_whose_ops_were_not_kept_has_no_collectives_either(read_directory):
    roots = read_directory(mindspore.directory(steps=4)).roots
    assert [len(ops(root)) for root in roots] == [3, 3, 3, 0]


def test_the_timeline_adds_the_ai_cpu_and_what_precedes_the_steps_is_setup(read_directory):
    more = ("GetNext", 2600, 50, 9000, 0), ("InitData", -900, 70, 9000, 0)
    files = mindspore.directory() | {
        "profiler/timeline_display_0.json": mindspore.timeline(3, *more)
    }
    result = read_directory(files)
    assert ops(result.of_tier("setup")[0]) == [("InitData", 70_000)]
    second = result.inferences[1]
    assert second.one("GetNext").start - second.start == 610_000
    assert second.one("GetNext")["npu.op.fallback"] is True


def test_each_rank_is_a_run_of_its_own(read_directory):
    roots = read_directory(mindspore.directory(0) | mindspore.directory(1)).roots
    assert [root["npu.ascend.rank"] for root in roots] == [0, 0, 0, 1, 1, 1]


def test_a_timeline_alone_has_its_own_steps_and_no_restated_work(read):
    steps = [(str(n + 1), n * 2000, 1900, 0, 100_000) for n in range(2)]
    restated = ("Default", 0, 505, 0, 100_001), ("Free", 505, 900, 12_000, 8002)
    result = read(mindspore.timeline(2, *steps, *restated))
    assert [(root["npu.format"], root.duration) for root in result.roots] == [
        ("ascend", 1_900_000)
    ] * 2
    assert ops(result.roots[0]) == [("Conv2D", 400_000), ("ReLU", 100_000)]


def test_op_averages_are_means_in_milliseconds_typed_by_the_framework_table(read_directory):
    result = read_directory(
        {
            "aicore_intermediate_0_detail.csv": mindspore.AVERAGES,
            "framework_raw_0.csv": mindspore.FRAMEWORK,
        }
    )
    [root] = result.roots
    assert (result.codes, root["npu.timing"], "npu.total" in root.attributes) == (
        [],
        "averaged",
        False,
    )
    assert ops(root) == [("FusedConv", 400_000), ("ReLU", 100_000)]
