"""The table, as columns, CSV and Parquet, in the hands of real pandas, polars and DuckDB."""

import csv
import json
import re
import shutil
import sys

import duckdb
import pandas
import polars
import pytest

import nputrace
from nputrace._export import tables
from tests.analysis.support import command, op, run_of, traces, xcore_log
from tests.support.files import write_tree
from tests.support.processes import PROJECT
from tests.support.samples import SAMPLES
from tests.support.spans import roots_of
from tests.test_package import documented

TEMPLATE = "{board}/{model}/*"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A tick is 10 ns."""
    monkeypatch.chdir(tmp_path)
    logs = {
        f"{board}/kws/run.log": xcore_log(*[[("XC_conv2d_v2", ticks), ("SOFTMAX", 100)]] * 3)
        for board, ticks in (("pi4", 1000), ("pi5", 400))
    }
    return write_tree(tmp_path / "lab", logs)


@pytest.fixture(scope="module")
def every_format(tmp_path_factory):
    files = {f"{n}/{k}": v for n, make in enumerate(SAMPLES.values()) for k, v in make(2).items()}
    return write_tree(tmp_path_factory.mktemp("formats"), files)


@pytest.fixture(scope="module")
def table(every_format):
    return nputrace.table(every_format)


@pytest.fixture(scope="module")
def files(every_format, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_ROW_GROUP_ROWS", 50)
        return {name: write(every_format, directory / name) for name in ("t.csv.gz", "t.parquet")}


def write(path, output, *flags):
    assert command("convert", path, "-o", output, *flags).exit_code == 0
    return str(output)


def test_the_rows_of_one_inference(lab):
    table = nputrace.table(lab, path_template=TEMPLATE, run="7")
    names = "board model run capture inference span parent tier op_type duration_ns own_ns"
    assert list(zip(*map(table.get, names.split()), strict=True))[3:6] == [
        ("pi4", "kws", "7", "pi4/kws/run.log", 1, *rest)
        for rest in (
            (0, None, "inference", None, 11_000, 0),
            (1, 0, "op", "OP_XC_conv2d_v2", 10_000, 10_000),
            (2, 0, "op", "OP_SOFTMAX", 1000, 1000),
        )
    ]


def test_it_has_every_span_with_every_attribute(every_format, table):
    done = command("convert", every_format, "--to", "otlp-proto", "-o", "-")
    spans = [span for root in roots_of(done.stdout_bytes) for span in root.walk()]
    rows = polars.DataFrame(table).to_dicts()

    def of_span(span):
        attributes = span.attributes | ({} if span.parent_id else span.resource)
        return span.trace_id, span.start, span.duration, json.dumps(attributes, sort_keys=True)

    def of_row(row):
        attributes = json.loads(row["attributes"]) | {
            f"npu.{k}": row[k] for k in ("tier", "timing")
        }
        times = row["start_unix_ns"], row["duration_ns"]
        return row["trace_id"], *times, json.dumps(attributes, sort_keys=True)

    assert sorted(map(of_row, rows)) == sorted(map(of_span, spans))


def test_every_tool_gets_the_same_rows_from_every_form(table, files):
    rows = list(zip(*table.values(), strict=True))
    text, parquet = files.values()
    for name in text, parquet:
        assert duckdb.sql(f"FROM '{name}'").fetchall() == rows
    assert polars.read_csv(text, infer_schema_length=None).rows() == rows
    assert polars.read_parquet(parquet).rows() == polars.DataFrame(table).rows() == rows
    whole = ["trace_id", "name", "start_unix_ns", "own_ns", "attributes"]
    for frame in pandas.DataFrame(table), pandas.read_csv(text), pandas.read_parquet(parquet):
        assert list(frame) == list(tables.COLUMNS)
        assert frame[whole].to_dict("list") == {name: table[name] for name in whole}


def test_the_guides_examples_run(lab, tmp_path):
    page = (PROJECT / "docs/guides/notebook.md").read_text()
    for arguments in re.findall(r"^nputrace (.*)", page, re.MULTILINE):
        assert command(*arguments.replace("'", "").split()).exit_code == 0
    latencies, nodes = map(duckdb.sql, re.findall(r"```sql\n(.*?)```", page, re.DOTALL))
    assert latencies.fetchall() == [("pi4", "kws", 3, 0.011), ("pi5", "kws", 3, 0.005)]
    assert nodes.fetchall()[0] == ("0", "OP_XC_conv2d_v2", 7000)
    names = {}
    for program in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(program, names)
    assert names["by_type"].loc["OP_XC_conv2d_v2"].to_dict() == {"pi4": 0.03, "pi5": 0.012}


@pytest.mark.parametrize(
    ("name", "is_marked"),
    [
        *((name, True) for name in ("=1+1", "+x", "-x", "@SUM(A1)", " =x", "\tx", "'a")),
        *((name, True) for name in ("007", "1e5", "1.10", "3/4", "1-2", "50%", "TRUE")),
        *((name, True) for name in ("dec1", "Mar-1", "1 Jan", "2026-01-01T10:00:00", "1" * 12)),
        *((name, False) for name in ("452", "0", "decoder1", "a;=1", "a\t=1")),
        *((name, False) for name in ("Conv", "/a/b=c", "1x1_conv", 'a,"b"\nc', "卷积", "e")),
    ],
)
def test_a_name_stays_text_in_a_spreadsheet(name, is_marked):
    tables.append_rows(table := tables.empty_table(), *traces(run_of(op(name, 5))), "=title")
    text = (tables.CSV_HEADER + tables.as_csv(table)).decode()
    _, row = csv.DictReader(text.splitlines(keepends=True))
    assert (row["name"], row["op_type"], row["capture"]) == (
        *["'" * is_marked + name] * 2,
        "'=title",
    )
    assert table["name"][1] == name
    assert '"' + row["name"].replace('"', '""') + '"' in text


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet"])
def test_a_table_in_the_tree_is_no_capture(lab, files, name):
    before = nputrace.table(lab)
    shutil.copy(files[name], lab / name)
    assert nputrace.table(lab) == before
    write(lab, lab / name)


def test_without_pyarrow_the_message_names_the_extra(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    done = command("convert", lab, "--to", "parquet")
    assert (done.exit_code, ".[parquet]" in done.stderr) == (2, True)


def test_an_unreadable_capture_raises_unless_errors_are_ignored(lab, caplog):
    whole = nputrace.table(lab)
    (lab / "cut.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(nputrace.ReadError, match=r"cut\.zip"):
        nputrace.table(lab)
    assert nputrace.table(lab, ignore_errors=True) == whole
    assert "cut.zip" in caplog.text
    with pytest.raises(TypeError, match="'bord' is not one of"):
        nputrace.table(lab, bord="pi4")
    with pytest.raises(ValueError, match="path template"):
        nputrace.table(lab, path_template="{bord}/*")


def test_every_column_is_documented():
    assert set(tables.COLUMNS) <= documented("reference/table.md")
