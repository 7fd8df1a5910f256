"""An archive gives what the directory that it holds gives, and can harm nothing else."""

import gzip
import io
import json
import os
import random
import shutil
import struct
import tarfile
import tempfile
import zipfile

import pytest

from nputrace._input import archives
from tests.analysis.support import command, picked, summaries, xcore_log
from tests.support import ascend
from tests.support.files import write_tree
from tests.support.spans import roots_of

WRITTEN_S = 1_790_000_000
FAST, SLOW = (xcore_log(*[[("XC_conv2d_v2", ticks)]] * 3) for ticks in (1_000_000, 2_000_000))
KINDS = ["tar", "gztar", "bztar", "xztar", "zip"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Nothing may be left in it."""
    (directory := tmp_path / "scratch" / "tmp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.chdir(tmp_path)
    yield directory
    assert list(directory.parent.rglob("*")) == [directory]


@pytest.fixture
def night(tmp_path):
    files = {
        "a/run.log": FAST,
        "a/run.nputrace.json": json.dumps({"model": "kws"}),
        "b/run.log": SLOW,
        "c/PROF_1_x/mindstudio_profiler_output/op_summary_0.csv": ascend.table(ascend.op_rows()),
        "notes.txt": "ran overnight\n",
    }
    for path in write_tree(tmp_path / "night", files).rglob("*"):
        os.utime(path, (WRITTEN_S, WRITTEN_S))
    return tmp_path / "night"


def tar(path, files, mode="w"):
    """A value is a file's text, or the members of a `TarInfo`."""
    with tarfile.open(path, mode) as archive:
        for name, value in files.items():
            info, data = tarfile.TarInfo(name), b""
            if isinstance(value, dict):
                for member, setting in value.items():
                    setattr(info, member, setting)
            else:
                data = value.encode() if isinstance(value, str) else value
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def convert(*arguments, **options):
    return command("convert", *arguments, "--to", "otlp-proto", "-o", "-", **options)


def roots(*arguments, **options):
    return roots_of(convert(*arguments, **options).stdout_bytes)


@pytest.mark.parametrize("kind", KINDS)
def test_it_reads_as_its_directory_does(night, kind):
    archive = shutil.make_archive("packed", kind, night)
    os.rename(archive, "no-suffix")  # noqa: PTH104
    flags = "--path-template", "{board}/*"
    assert summaries("no-suffix") == summaries(night)
    done = convert("no-suffix", "--strict")
    assert (done.exit_code, "no-suffix/notes.txt: skipped" in done.stderr) == (0, True)

    def described(path):
        return [
            (root.outline(), root.start, root.resource, root["file.name"])
            for root in roots(path, *flags)
        ]

    assert described("no-suffix") == described(night)


def test_ids_differ_between_equal_members_and_survive_a_touch(tmp_path):
    for name in ("a", "b"):
        os.utime(write_tree(tmp_path / "d" / name, {"run.log": FAST}) / "run.log", (WRITTEN_S,) * 2)
    archive = shutil.make_archive("d", "gztar", "d")
    before = convert(archive).stdout_bytes
    os.utime(archive, (WRITTEN_S + 500,) * 2)
    assert convert(archive).stdout_bytes == before
    assert len({root["npu.capture.id"] for root in roots_of(before)}) == 2


def test_a_member_without_a_date_has_the_archives():
    os.utime(tar("a.tar", {"run.log": FAST}), (WRITTEN_S, WRITTEN_S))
    last = roots("a.tar")[-1]
    assert last.end == WRITTEN_S * 10**9


@pytest.mark.parametrize(
    ("archive", "member"),
    [
        ("pi4/night.tar", "kws/run.log"),
        ("night.tar", "pi4/kws/run.log"),
        ("pi4/kws.tar", "run.log"),
    ],
)
def test_templates_see_it_unpacked_in_place_or_else_as_a_directory(tmp_path, archive, member):
    (tmp_path / "lab/pi4").mkdir(parents=True)
    tar(f"lab/{archive}", {member: FAST})
    root = roots("lab", "--path-template", "{board}/{model}/*")[0]
    assert (root.resource["host.name"], root["npu.model"]) == ("pi4", "kws")


@pytest.mark.parametrize("name", ["n.tgz", "n.tar.gz", "n.tar.bz2", "n.tar.xz"])
def test_its_own_sidecar_covers_every_member_unless_they_have_one(tmp_path, name):
    tar(name, {"a.log": FAST, "b.log": SLOW, "b.nputrace.json": '{"model": "b"}'}, "w:gz")
    write_tree(tmp_path, {"n.nputrace.json": '{"model": "all", "run": "7"}'})
    found = {(root["npu.model"], root["npu.run"]) for root in roots(name)}
    assert found == {("all", "7"), ("b", "7")}


def test_from_standard_input_and_inside_another(tmp_path):
    inner = tar(tmp_path / "inner.tar", {"a.log": FAST, "b.log": SLOW}).read_bytes()
    with zipfile.ZipFile(outer := io.BytesIO(), "w") as archive:
        archive.writestr("boards\\inner.tar", inner)
    found = json.loads(command("summary", "--json", "-", input=outer.getvalue()).stdout)["profiles"]
    assert sorted(picked(found, "captures")) == [([f"boards/inner.tar/{n}.log"],) for n in "ab"]


def test_a_profilers_directory_that_is_the_whole_archive(night):
    shutil.make_archive("PROF_1_x", "zip", night / "c/PROF_1_x")
    assert [root.outline() for root in roots("PROF_1_x.zip")] == [
        root.outline() for root in roots(night / "c")
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"./good.log": SLOW}, "several members named 'good.log'"),
        ({"link.log": {"type": tarfile.SYMTYPE, "linkname": "../outside.log"}}, "not followed"),
        ({"link.log": {"type": tarfile.LNKTYPE, "linkname": "outside.log"}}, "not followed"),
        ({"d/" * 200 + "run.log": SLOW}, "directories deep"),
        ({"x" * 300: SLOW}, "its name cannot be used"),
        ({"clash": "a file\n", "clash/run.log": SLOW}, "its name cannot be used"),
    ],
)
def test_a_member_that_is_left_out_is_named_and_costs_no_other(tmp_path, files, cause):
    write_tree(tmp_path, {"outside.log": SLOW})
    done = convert(tar("a.tar", files | {"good.log": FAST}))
    assert (done.exit_code, cause in done.stderr) == (0, True)
    assert {root["file.name"] for root in roots_of(done.stdout_bytes)} == {"good.log"}


def test_absolute_names_dots_and_links_to_directories_stay_inside(tmp_path):
    link = {"type": tarfile.SYMTYPE, "linkname": str(tmp_path)}
    tar("a.tar", {f"{tmp_path}/a.log": FAST, "out": link, "out/b.log": SLOW})
    tar("b.tar", {"../../../a.log": FAST, "x/../../../../b.log": SLOW})
    assert (len(roots("a.tar")), len(roots("b.tar"))) == (6, 6)
    assert not list(tmp_path.glob("*.log"))


def test_aliases_devices_and_hidden_files_need_no_warning():
    latest = {"type": tarfile.SYMTYPE, "linkname": "run.log"}
    files = {
        "./run.log": FAST,
        "latest": latest,
        "._run.log": SLOW,
        "p": {"type": tarfile.FIFOTYPE},
        "run.log": {"type": tarfile.LNKTYPE, "linkname": "run.log"},
    }
    done = convert(tar("a.tar", files), "--strict")
    assert (done.exit_code, len(roots_of(done.stdout_bytes))) == (0, 3)


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz"])
def test_the_zeros_that_bsdtar_pads_a_pipe_with_are_no_damage(tmp_path, compression):
    whole = tar(tmp_path / "a", {"run.log": FAST}, f"w:{compression}").read_bytes()
    done = convert("-", "--strict", input=whole.ljust(10_240, b"\0"))
    assert (done.exit_code, len(roots_of(done.stdout_bytes))) == (0, 3)


def test_a_name_that_zip_on_unix_did_not_mark_as_utf8(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("BOARD0/run.log", FAST)
        archive.writestr("größe/run.log", SLOW)
    path.write_bytes(path.read_bytes().replace(b"BOARD0", "昇腾".encode()))
    found = roots(path, "--path-template", "{board}/*")
    assert {root.resource["host.name"] for root in found} == {"昇腾", "größe"}


def test_one_of_hidden_files_says_so():
    assert "only hidden ones" in convert(tar("a.tar", {".cache/run.log": FAST})).stderr


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_archive_is_never_read_in_silence(night, tmp_path, kind):
    whole = (tmp_path / shutil.make_archive("packed", kind, night)).read_bytes()
    end = len(whole.rstrip(b"\0"))
    for size in {end - 1, *random.Random(1).sample(range(1, end), 8), *range(512, end, 1536)}:
        (tmp_path / "cut").write_bytes(whole[:size])
        assert convert("cut").exit_code == 1, size


def test_whole_members_before_a_cut_are_kept(tmp_path):
    whole = tar(tmp_path / "a.tar", {"a.log": FAST, "b.log": SLOW}).read_bytes()
    (tmp_path / "a.tar").write_bytes(whole[: len(whole.rstrip(b"\0")) - 20])
    done = convert("a.tar")
    assert "[cut-short]" in done.stderr
    assert {root["file.name"] for root in roots_of(done.stdout_bytes)} == {"a.log"}


def test_a_damaged_zip_member_costs_only_itself(tmp_path):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.log", FAST)
        archive.writestr("b.log", SLOW)
    path = tmp_path / "a.zip"
    path.write_bytes(path.read_bytes().replace(b"1000000", b"1000009", 1))
    done = convert(path)
    assert "a.zip/a.log: warning: this member was left out" in done.stderr
    assert {root["file.name"] for root in roots_of(done.stdout_bytes)} == {"b.log"}


def test_limits(tmp_path, monkeypatch):
    huge = tarfile.TarInfo("zeros")
    huge.size = 1 << 40
    (tmp_path / "huge.tar").write_bytes(huge.tobuf(tarfile.GNU_FORMAT))
    assert "decompresses to more than" in convert("huge.tar").stderr
    huge.type = tarfile.XHDTYPE
    (tmp_path / "header.tar").write_bytes(huge.tobuf(tarfile.GNU_FORMAT))
    assert "a header or an index of more than" in convert("header.tar").stderr
    nested = FAST
    for _ in range(archives.MAX_NESTING + 1):
        nested = tar(tmp_path / "nested.tar", {"inner": nested}).read_bytes()
    assert "archives in archives" in convert("nested.tar").stderr
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    assert "more than 2 members" in convert(tar("many.tar", dict.fromkeys("abc", FAST))).stderr
    monkeypatch.setattr(archives, "room_bytes", lambda directory: 0)
    assert "set TMPDIR to a larger disk" in convert("many.tar").stderr


@pytest.mark.parametrize("first", ["model/data.pkl", "arr_0.npy"])
def test_weights_that_happen_to_be_a_zip_are_not_unpacked(first):
    with zipfile.ZipFile("weights", "w") as archive:
        archive.writestr(zipfile.ZipInfo(first), bytes(1000))
    assert "weights: error: the file is binary" in convert("weights").stderr


def test_a_zip_may_begin_with_the_models_input():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("input.npy", bytes(1000))
        archive.writestr("run.log", FAST)
    assert len(roots("a.zip")) == 3


def test_what_a_killed_process_left_is_removed_but_not_what_is_in_use(scratch):
    with archives.scratch_directory() as in_use:
        left = write_tree(scratch / "nputrace-archive-left", {"run.log": FAST})
        for directory in (left, in_use):
            os.utime(directory, (1, 1))
        convert(tar("a.tar", {"run.log": FAST}))
        assert list(scratch.iterdir()) == [in_use]


@pytest.mark.parametrize(
    "name",
    [
        "a/run.log",
        "a/run.nputrace.json",
        "c/PROF_1_x/mindstudio_profiler_output/op_summary_0.csv",
        "n.tar",
    ],
)
def test_an_output_never_replaces_an_input_of_a_tree(night, name):
    tar(night / "n.tar", {"run.log": FAST})
    before = (night / name).read_bytes()
    done = command("convert", night, "-o", night / name)
    assert (done.exit_code, "is also an input" in done.stderr) == (2, True)
    assert (night / name).read_bytes() == before


@pytest.mark.parametrize("kind", ["chrome", "otlp-json", "otlp-proto"])
def test_an_earlier_output_in_the_tree_may_be_replaced(night, kind):
    for _ in range(2):
        assert command("convert", night, "--to", kind, "-o", night / "out").exit_code == 0


def test_an_output_that_ends_in_a_slash_is_not_taken_for_a_file(night):
    done = command("convert", night, "-o", f"{night / 'out'}/")
    assert (done.exit_code, "give -o the name of a file" in done.stderr) == (2, True)
    assert not (night / "out").exists()


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_weights_are_not_unpacked_but_a_log_after_boot_noise_is(
    tmp_path, scratch, monkeypatch, kind
):
    noise = random.Random(1).randbytes(3 << 20)
    files = {"a.log": noise[:-100] + f"\n{FAST}".encode(), "weights.bin": noise * 4, "z.log": SLOW}
    packed = shutil.make_archive("packed", kind, write_tree(tmp_path / "night", files))

    def room_bytes(directory):
        return (4 << 20) - sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file())

    monkeypatch.setattr(archives, "room_bytes", lambda directory: room_bytes(directory) + (1 << 20))
    assert sorted(root.duration for root in roots(packed)) == [10**7] * 3 + [2 * 10**7] * 3


def _bulk(kind):
    noise = random.Random(1).randbytes(1 << 19)
    if kind == "named":
        return (b"\x0a/model/backbone/layer1/layer1.0/conv1/Conv.weight\x0a" + noise) * 12
    if kind == "pixels":
        return noise.translate(bytes(80 + byte % 32 for byte in range(256))) * 12
    return gzip.compress(noise * 12, 1)


@pytest.mark.parametrize("kind", ["named", "pixels", "gzip"])
def test_only_the_beginning_of_bulk_data_is_unpacked(scratch, monkeypatch, kind):
    def room_bytes(directory):
        return (3 << 20) - sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file())

    monkeypatch.setattr(archives, "room_bytes", room_bytes)
    assert len(roots(tar("a.tar", {"model": _bulk(kind), "run.log": FAST}))) == 3


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_log_in_the_middle_of_noise_is_unpacked(pack):
    noise = random.Random(1).randbytes((2 << 20) - 20)
    content = pack(noise + f"\n{FAST}".encode() + noise + f"\n{SLOW}".encode())
    found = roots(tar("a.tar", {"boot.log": content}))
    assert sorted(root.duration for root in found) == [10**7] * 3 + [2 * 10**7] * 3


def test_no_other_directory_stands_in_for_tmpdir(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "unusable"))
    assert (
        f"cannot be unpacked in {tmp_path}/unusable"
        in convert(tar("a.tar", {"a.log": FAST})).stderr
    )


@pytest.mark.parametrize(
    "extra",
    [
        struct.pack("<HHBI", 0x5455, 5, 1, WRITTEN_S),
        struct.pack("<HHIHH3Q", 0x000A, 32, 0, 1, 24, (WRITTEN_S + 11_644_473_600) * 10**7, 0, 0),
        struct.pack("<HHII", 0x5855, 8, 0, WRITTEN_S),
    ],
    ids=["Unix", "NTFS", "old Unix"],
)
def test_a_zips_utc_time_wins_over_its_local_one(extra):
    member = zipfile.ZipInfo("run.log", (2024, 1, 2, 3, 4, 6))
    member.extra = struct.pack("<HH", 0xCAFE, 0) + extra
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(member, FAST)
    assert max(root.start + root.duration for root in roots("a.zip")) == WRITTEN_S * 10**9
