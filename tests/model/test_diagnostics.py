from nputrace._model.diagnostics import Code, Diagnostics


def with_a_fault_in_two_files():
    diagnostics = Diagnostics("run")
    for member, line in (("a.csv", 3), ("a.csv", 3), ("b.csv", 3), ("b.csv", 9)):
        diagnostics.about(member).warn(Code.DAMAGED, "bad row", "copy it again", line)
    return diagnostics


def test_the_same_fault_in_a_second_file_is_shown():
    assert list(map(str, with_a_fault_in_two_files())) == [
        "run/a.csv:3: warning: bad row; copy it again [damaged]",
        "run/b.csv:3: warning: bad row (and 1 more like it); copy it again [damaged]",
    ]


def test_it_is_counted_when_nothing_was_read():
    (diagnostics := with_a_fault_in_two_files()).nothing_read()
    assert [(fault.file, fault.severity, fault.repeats) for fault in diagnostics] == [
        ("run/a.csv", "error", 1)
    ]
