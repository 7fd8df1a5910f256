"""What `summary` and `diff` say of work that is spread over devices and partitions."""

from tests.analysis.support import command
from tests.support import chrome, xplane
from tests.support.ethosu import OPS, console
from tests.support.files import write_tree
from tests.support.processes import EXAMPLES


def test_an_op_on_several_gpus_is_wholly_on_a_gpu(tmp_path):
    kernels = [("gemm", 0), ("gemm", 1), ("copy", 0)]
    events = [chrome.named("process_name", (n, 7), f"/device:GPU:{n}") for n in (0, 1)]
    for number, (name, gpu) in enumerate(kernels):
        events.append(chrome.event(name, 100 * number, 50, "kernel", (gpu, 7)))
    write_tree(tmp_path, {"trace.json": chrome.trace(*events)})
    assert "  On GPU.\n" in command("summary", tmp_path).stdout


def test_the_engines_of_a_named_accelerator_are_no_devices():
    assert "  On Ethos-N.\n" in command("summary", EXAMPLES / "ethosn").stdout


def test_a_partition_is_not_listed_as_taking_no_time(tmp_path):
    write_tree(tmp_path, {"base.log": console(OPS[:2]), "new.log": console()})
    printed = command("diff", tmp_path / "base.log", tmp_path / "new.log").stdout
    assert ("FullyConnected (appeared" in printed, "Levels" in printed) == (True, False)


def test_a_noisy_op_that_holds_the_change_is_listed_beside_small_certain_ones(tmp_path):
    def profile(times_us, small):
        steps, ops = [], []
        for run, (time_us, idle_us) in enumerate(times_us):
            start = 100_000 * run
            steps.append(xplane.step(run, start, time_us + idle_us))
            ops += [xplane.hlo(small, start, 5, run), xplane.hlo("dot", start + 5, time_us, run)]
        return xplane.space(xplane.plane("/host:CPU", {"python": steps, "worker": ops}))

    base = profile([(1000, 60_000), (1100, 100), (1200, 50_000)], "add")
    new = profile([(8000, 24_000), (53_000, 100)], "tanh")
    write_tree(tmp_path, {"base.xplane.pb": base, "new.xplane.pb": new})
    printed = command("diff", tmp_path / "base.xplane.pb", tmp_path / "new.xplane.pb").stdout
    assert "dot (uncertain)" in printed
