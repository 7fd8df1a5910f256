import json
import os

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from tests.analysis.support import command, xcore_log
from tests.support import ascend, neuron, trinity, xcore
from tests.support.files import write_tree
from tests.support.processes import nputrace

NAMES = [
    "bell\x07\x9b2J\u202e",
    "[bold]a[/bold] [/] :smile:",
    "a|b\\|c `d` ``e",
    "<img src=x> [a](b) *c* @d #1",
    "`",
]


def steady(ticks, count=6):
    return xcore_log(*([("XC_pad", ticks + n % 2)] for n in range(count)))


@pytest.fixture
def runs(tmp_path, monkeypatch):
    files = {"base": steady(1000), "slow": steady(1100), "one": steady(1100, 1), "junk": "hello\n"}
    files |= {"zero": xcore_log([("XC_pad", 0)]), "setup": xcore.block(phase="init")}
    files |= {"noisy": xcore_log([("XC_pad", 1000)], [("XC_pad", 1400)])}
    files |= {"two/a": steady(1000), "two/b": steady(1000), "cut": steady(1000)[:-150]}
    monkeypatch.chdir(write_tree(tmp_path, files))


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("diff base slow", 0, "Slower: from"),
        ("diff base slow --fail-above 5", 3, "This is a regression"),
        ("diff base slow --fail-above 5% --markdown", 3, "This is a regression"),
        ("diff base slow --fail-above 5 --json", 3, '"regression": true'),
        ("diff base slow --fail-above 15", 0, "within the limit"),
        ("diff slow base --fail-above 0", 0, "Faster: from"),
        ("diff base base --fail-above 0", 0, "Within noise"),
        ("diff base noisy --fail-above 5", 0, "Inconclusive: from"),
        ("diff base noisy", 0, "Inconclusive: from"),
        ("diff base one --fail-above 5", 3, "on the new side, with only one figure"),
        ("diff base missing", 1, "missing: error: cannot be read"),
        ("diff junk base", 1, "[unknown-format]"),
        ("diff zero base", 1, "nothing to compare"),
        ("diff two base", 1, "no counterpart in base"),
        ("diff base cut --strict", 1, "[cut-short]"),
        ("diff - -", 2, "only one side"),
        ("diff base slow --fail-above nan", 2, "not a number"),
        ("diff base slow --fail-above -1", 2, "not in the range"),
        ("summary base", 0, "No findings."),
        ("summary zero", 0, "Every time is 0."),
        ("summary setup", 1, "no inference"),
        ("summary base junk", 1, "typical of 5 inferences"),
        ("summary base --json --markdown", 2, "only one of"),
    ],
)
def test_outcomes(arguments, status, words):
    done = command(*arguments.split())
    assert (done.exit_code, words in done.output) == (status, True), done.output


def test_standard_input_and_an_ascii_terminal():
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = nputrace("summary", "-", input=xcore.log().encode(), env=environment)
    assert (done.returncode, b"OP_DEPTHWISE_CONV_2D" in done.stdout) == (0, True)


@pytest.fixture
def odd(tmp_path):
    """Two captures in which every name that is printed comes from `NAMES`."""

    def capture(factor):
        rows = [
            row
            | {"Op Name": name, "OP Type": name, "Model Name": NAMES[3]}
            | {"Task Type": ("AI_CPU", NAMES[1])[n % 2], "Task Duration(us)": 100 * factor}
            for n, name in enumerate(NAMES)
            for row in ascend.op_rows([n], ids=True, Infer_ID=1)[:1]
        ]
        return ascend.table(rows)

    files = {f"{NAMES[3]}.csv": capture(9), f"{NAMES[2]}.csv": capture(5)}
    return [write_tree(tmp_path, files) / name for name in files]


@pytest.mark.parametrize("name", ["summary", "diff"])
def test_names_stay_text_in_a_terminal(odd, name):
    printed = command(name, *odd, columns=200).stdout
    assert printed.replace("\n", "").isprintable()
    assert all(name in printed for name in [r"bell\x07\x9b2J\u202e", *NAMES[1:]])


@pytest.mark.parametrize("name", ["summary", "diff"])
def test_names_stay_text_in_markdown(odd, name):
    printed = command(name, *odd, "--markdown").stdout
    tokens = MarkdownIt().enable("table").parse(printed)
    inline = [child for token in tokens for child in token.children or ()]
    assert printed.replace("\n", "").isprintable()
    assert {one.type for one in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert {one.content for one in inline if one.type == "code_inline"} >= set(NAMES[1:])
    assert "table_open" in {token.type for token in tokens}
    assert not any("@d" in one.content for one in inline if one.type == "text")


@pytest.mark.parametrize("form", [[], ["--markdown"]])
def test_escapes_and_line_breaks_are_shown_and_not_obeyed(tmp_path, form):
    dump = trinity.dump([("\x1b]0;t\x07\n# a", 0x14, 9, 0, (0,) * 4)])
    printed = command("summary", write_tree(tmp_path, {"a": dump}), *form, color=True).stdout
    assert r"\x1b]0;t\x07\n# a" in printed


def test_names_are_whole_in_json(odd):
    printed = command("summary", odd[0], "--json").stdout
    [found] = json.loads(printed)["profiles"]
    assert printed.isascii()
    assert {one["name"] for one in found["breakdown"]["ops"]} == set(NAMES)


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_narrow_terminal_shortens_names_and_never_figures(tmp_path, columns):
    rows = [row | {"Op Name": f"{'层/' * 90}{n}end"} for n, row in enumerate(ascend.op_rows([0]))]
    files = {"a/op_summary_0.csv": ascend.table(rows), "b": neuron.report(), "c": trinity.dump()}
    printed = command("summary", write_tree(tmp_path, files), columns=columns).stdout
    assert max(map(cell_len, printed.splitlines())) <= columns
    [line] = [line for line in printed.splitlines() if "0end" in line]
    assert line.split()[-3:] == ["120.50", "µs", "60.4%"]


def test_top_limits_the_rows_and_says_so(tmp_path):
    write_tree(tmp_path, {"run": xcore_log([("XC_pad", n) for n in range(1, 8)])})
    printed = command("summary", tmp_path, "--top", 2).stdout
    assert (printed.count("(node "), "and 5 more" in printed) == (2, True)


def test_the_markdown_of_a_large_diff_fits_a_comment(tmp_path):
    for side, ticks in (("base", 1000), ("new", 2000)):
        log = xcore_log([(f"XC_{'x' * 25}", ticks * n) for n in range(1, 60)]) * 2
        write_tree(tmp_path / side, {f"{'model' * 20}{n}.log": log for n in range(20)})
    sides = tmp_path / "base", tmp_path / "new"
    assert command("diff", *sides, "--markdown").stdout.count("(`node ") == 5 * 5
    printed = command("diff", *sides, "--markdown", "--top", 100).stdout
    assert (50_000 < len(printed) < 65_536, "does not fit" in printed[-80:]) == (True, True)
