"""Read an archive as one job, in which each capture has a stream of its own.

The archive's progress names only a prefix, which the names of those streams share. So they follow
the archive when it is renamed, and packing it again sends only the captures that are new.
"""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from nputrace._config import as_text
from nputrace._daemon.jobs import Chunk, Job, Outcome
from nputrace._daemon.worker.capture import CaptureRead
from nputrace._daemon.worker.fingerprints import is_same
from nputrace._daemon.worker.rotation import StreamMatcher, Undecided
from nputrace._formats.discovery import Version
from nputrace._input.source import Source
from nputrace._model.diagnostics import (
    NOT_A_CAPTURE,
    CaptureError,
    Code,
    Diagnostics,
    Severity,
)
from nputrace._model.identity import digest
from nputrace._pipeline.archives import Member, members
from nputrace._state.checkpoints import Progress, UnfinishedRecord


def read_archive(
    job: Job,
    matcher: StreamMatcher,
    archive: Source,
    sidecar_path: Path | None,
    diagnostics: Diagnostics,
    outcome: Outcome,
    new_name: str,
) -> Iterator[Chunk | Outcome]:
    """Yield an outcome for each capture, and fill in the archive's own."""
    prefix = outcome.progress.stream or matcher.twin_stream() or new_name
    token = f"archive {archive.size}"
    # An archive has no stream of its own, unless a release took it for a log and exported that.
    was_exported = bool(matcher.own and is_same(archive, matcher.own.fingerprint))
    found, faults = False, Diagnostics(job.title)
    relative = job.root.relative(job.path)
    with closing(members(archive, relative, job.root.settings, faults, sidecar_path)) as captures:
        for member in captures:
            if faults.is_cut_short() and token not in job.ripe and not found:
                break
            title = f"{job.title}/{member.name}".rstrip("/")
            progress = outcome.progress._replace(stream=prefix, cursor=None)
            own = Outcome(outcome.destinations, progress, counts=outcome.counts, title=title)
            reading = CaptureRead(
                job,
                _matcher_for(member, matcher, prefix),
                member.capture,
                member.settings,
                Diagnostics(title),
                own,
                f"{prefix}/{digest(new_name, member.name)}",
                final=True,
            )
            with suppress(Undecided):
                yield from reading.run(was_exported and not reading.matcher.own)
            if reading.matcher.own or reading.stream:
                found, outcome.progress = True, progress
                reading.diagnostics.adopt(member.sidecar_faults)
            for fault in (f for f in reading.diagnostics if f.code not in NOT_A_CAPTURE):
                if fault.severity is Severity.ERROR:
                    outcome.failed_members.setdefault(as_text(member.name), fault)
                else:
                    own.diagnostics.append(fault)
            if own.tally.spans:
                own.settled = True
                yield own
    if (cut := faults.cut_after(None)) and token not in job.ripe and not found:
        outcome.holds[token] = UnfinishedRecord(None, cut.cause)
        return
    for fault in faults:
        if fault.file != job.title:
            name = fault.file.removeprefix(f"{job.title}/")
            outcome.failed_members[name] = replace(fault, severity=Severity.ERROR)
        elif fault.severity is Severity.ERROR or not found:
            diagnostics.fail(CaptureError(fault.code, fault.cause, fault.remedy))
        else:
            diagnostics.warn(fault.code, fault.counted_cause, fault.remedy)
    if not (found or diagnostics or outcome.failed_members):
        cause, remedy = "it holds no capture", "`nputrace formats` lists what can be read"
        diagnostics.fail(CaptureError(Code.UNKNOWN_FORMAT, cause, remedy))


def _matcher_for(member: Member, archive: StreamMatcher, prefix: str) -> StreamMatcher:
    """Its stream is the latest that had its name in this archive."""
    path, family = f"{archive.path}/{member.name}".rstrip("/"), f"{prefix}/{member.name}"
    streams = archive.checkpoints.relatives(os.fsencode(family), archive.destination)
    own = streams[0] if streams else None
    version = Version.made(0, 0, 0, 0)
    progress = Progress(version, True, own.name, own.fingerprint) if own else None
    return replace(archive, path=path, family=family, progress=progress, own=own, in_archive=True)
