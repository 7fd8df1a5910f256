"""Whole columns are read the fast way. It must give what the slow way gives, or decline."""

import io
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nputrace._formats.ascend import records, runs
from nputrace._formats.ascend.schemas import attributes, column_values
from nputrace._input import source
from nputrace._input.tables import PADDING, ColumnBatch, tables
from nputrace._input.values import NS_PER, column_to_ns, cycles_to_ns, to_ns
from nputrace._model.diagnostics import Diagnostics
from tests.support import ascend

NUMBERS = st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{0,7})?(e-?[0-9])?\t?", fullmatch=True)
CELLS = NUMBERS | st.sampled_from(["", "N/A", "4294967295", "1,2", "1\t2.000", "1.0", "true", "-0"])


def outcome(function):
    try:
        return repr(list(function()))
    except ValueError:
        return "refused"


def rows_of(text, key_column):
    schema = SimpleNamespace(required_cells=3, number_columns=[], key_column=key_column)
    file, faults = source.Source(io.BytesIO(text.encode()), None, 0), Diagnostics("")
    found = tables(file, lambda headings: schema if headings[0] == "id" else None, faults)
    return [row for table in found for row in table.rows], list(faults)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["a", " ", ",", ",", "\n1,", '"', '"""', '"a,a"']), max_size=9))
def test_a_block_read_at_once_gives_the_rows_that_its_lines_give(pieces):
    text = f"id,name,shape\n0,a,b\n1,x{''.join(pieces)}\n"
    with mock.patch.object(source, "_BLOCK_BYTES", 20):  # the header's block is read line by line
        assert rows_of(text, key_column=0) == rows_of(text, key_column=None)


@pytest.mark.slow
@settings(max_examples=500)
@given(st.lists(CELLS, min_size=1, max_size=2), st.sampled_from(list(NS_PER)))
def test_a_column_of_times_is_exact(cells, unit):
    slow = outcome(lambda: (to_ns(cell.strip(PADDING), unit) for cell in cells))
    assert outcome(lambda: column_to_ns(cells, unit)) == slow


@pytest.mark.slow
@settings(max_examples=500)
@given(st.lists(CELLS, min_size=1, max_size=2), st.sampled_from(["mac_ratio", "total_cycles"]))
def test_a_column_of_counters_has_each_cells_value(cells, name):
    rows = ColumnBatch(range(len(cells)), [cells]).rows()
    slow = [dict(attributes(row, [(0, name)])).get(name) for row in rows]
    assert [(type(v), v) for v in column_values(name, cells)] == [(type(v), v) for v in slow]


def described(result):
    return [(s.name, s.start, s.end, s.attributes) for root in result.roots for s in root.walk()]


@pytest.mark.parametrize("fault", ["", "Total,,,\n", "\n", 'a "note\n', "tiny,9,1\n"])
def test_a_table_read_in_blocks_and_spilled_to_disk_is_the_same(read, monkeypatch, fault):
    rows = ascend.op_summary(range(120), ids=True).splitlines(keepends=True)
    text = "".join([*rows[:300], fault, *rows[300:]])
    whole = read(text)
    monkeypatch.setattr(source, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(runs, "_ROWS_IN_MEMORY", 20)
    in_blocks = read(text)
    assert len(whole.inferences) == 120
    assert (described(in_blocks), in_blocks.diagnostics) == (described(whole), whole.diagnostics)


def test_a_huge_inference_comes_in_linked_parts_with_every_op(read, monkeypatch):
    def ops(result):
        return sorted((one for one in described(result) if one[3]["npu.tier"] == "op"), key=str)

    whole = read(text := ascend.op_summary(range(100)))
    monkeypatch.setattr(source, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(records, "_PART_OPS", 50)
    first, *rest = (parted := read(text)).roots
    assert ops(parted) == ops(whole)
    assert (first.start, first.end) == (whole.roots[0].start, whole.roots[0].end)
    assert [root["npu.part"] for root in rest] == [1, 2, 3, 4, 5]
    assert {root["npu.inference.index"] for root in parted.roots} == {0}
    assert all(root.links == [(first.trace_id, first.span_id)] for root in rest)


@given(
    st.from_regex(r"[0-9]{1,20}(\.[0-9]{0,8}0{0,12})?", fullmatch=True), st.sampled_from([*NS_PER])
)
def test_a_plain_time_is_what_decimal_arithmetic_gives(text, unit):
    exact_ns = round(Fraction(Decimal(text)) * NS_PER[unit])
    if exact_ns < 2**63:
        assert to_ns(text, unit) == exact_ns
    else:
        with pytest.raises(ValueError, match="out of range"):
            to_ns(text, unit)


@given(st.integers(-(2**40), 2**40), st.sampled_from([400.0, 2000.0, 0.032768, 333.3]))
def test_cycles_are_rounded_as_an_exact_fraction_would_be(cycles, mhz):
    assert cycles_to_ns(cycles, mhz) == round(cycles * 1000 / Fraction(mhz))
