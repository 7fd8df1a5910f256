"""Qualcomm AI Hub's profile JSON. docs/formats/aihub.md describes it and the mapping."""

from nputrace._formats.aihub.hints import HINTS
from nputrace._formats.interface import FormatEntry, Layout, deferred

_MEMBER = '"execution_summary"'

FORMAT = FormatEntry(
    name="aihub",
    hints=HINTS,
    profiler="Qualcomm AI Hub",
    reads="a profile job's JSON, from download_profile",
    layouts=(Layout("profile", (_MEMBER,), deferred(__name__, "profile.read")),),
)
