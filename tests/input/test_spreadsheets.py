"""Tables that were opened in a spreadsheet and saved again."""

import re

import pytest

from tests.support.ascend import kernel_details, op_rows, op_summary, table

START, LENGTH = "Task Start Time(us)", "Task Duration(us)"
CLEAN = op_summary(Cycles=1_234_567)


def resaved(change, delimiter=";", columns=(LENGTH, "Task Wait Time(us)", "mac_ratio")):
    rows = op_rows(Cycles=1_234_567)
    return table(
        [row | {name: change(str(row[name])) for name in columns} for row in rows], delimiter
    )


def comma(cell):
    return cell.replace(".", ",")


def spans(result):
    attributes = [span.attributes for root in result.roots for span in list(root.walk())[1:]]
    return result.outlines(), attributes, result.codes


def on_header(change):
    header, _, rows = CLEAN.partition("\n")
    return f"{change(header)}\n{rows}"


HEADER, *ROWS = CLEAN.splitlines(keepends=True)
SAME = {
    "semicolons and decimal commas": resaved(comma),
    "the start too": resaved(comma, columns=(START, LENGTH, "Task Wait Time(us)", "mac_ratio")),
    "quoted decimal commas": resaved(comma, ","),
    "tabs": resaved(str, "\t").encode("utf-16"),
    "thousands": resaved(lambda cell: f"{int(cell):,}", ",", ["Cycles"]),
    "thousands with points": resaved(comma).replace("1234567", "1.234.567"),
    "thousands with spaces": resaved(comma).replace("1234567", "1\u00a0234\u00a0567"),
    "a title": f"sep=,\nProfile of run 7,,\n,,,\n{CLEAN}",
    "empty rows": CLEAN.replace("\n", "\n,,,,,,,,,,,,\n\n"),
    "empty columns": re.sub("(?m)^(.+)$", r",\1,,", CLEAN),
    "upper case": on_header(str.upper),
    "lower case and spaces": on_header(lambda h: h.lower().replace("(", " (").replace(",", " , ")),
    "a wrapped heading": on_header(lambda h: h.replace(LENGTH, '"Task\nDuration(us)"')),
    "a header on each page": "".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "sorted": "".join([HEADER, *sorted(ROWS, reverse=True)]),
    "a total": CLEAN + "Total,,,,,,,392,,,,,\n",
}


@pytest.mark.parametrize("way", SAME)
def test_the_same_spans(read, way):
    assert spans(read(SAME[way])) == spans(read(CLEAN))


@pytest.mark.parametrize(
    "start",
    ["1.79E+15", "1,79E+15", "1.79400000012356E+015", "1794000000123560"],
)
def test_rounded_timestamps_draw_no_timeline(read, start):
    text = re.sub(r"1794\d+\.\d+\t", f'"{start}"', kernel_details(Step_Id=lambda run: run))
    result = read(text.replace(start, "1794000000123557", 1))  # one that was whole, and spared
    assert result.codes == ["lost-precision"]
    for root in result.roots:
        ops = [(span["npu.timing"], span.duration) for span in root.walk() if span.tier == "op"]
        assert ops == [("placed", 120_500), ("placed", 10_125), ("placed", 65_375)]
        assert (root["npu.timing"], root["npu.time_source"]) == ("estimated", "file_time")


@pytest.mark.parametrize(
    "text",
    [
        resaved(comma, ",", [LENGTH]).replace("0.625", "1"),
        resaved(lambda cell: "2." + cell, ";", [LENGTH]).replace("2.10.", "2.010."),
    ],
)
def test_a_number_with_two_readings_is_refused(read, text):
    [error] = read(text).diagnostics
    assert (error.severity, "can be read in two ways" in error.cause) == ("error", True)


@pytest.mark.parametrize(
    "row",
    [",,,,,,,392,,,,,", ROWS[0].replace("Conv2D", "a,b"), ROWS[0].replace("Conv2D", 'a"'), "1,7,5"],
)
def test_a_bad_row_costs_only_itself(read, row):
    result = read("".join([HEADER, row.rstrip("\n") + "\n", *ROWS]))
    assert (result.outlines(), result.codes) == (read(CLEAN).outlines(), ["damaged"])
    assert result.diagnostics[0].line == 2
