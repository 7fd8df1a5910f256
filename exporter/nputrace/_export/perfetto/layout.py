"""Arrange one capture's tracks as a tree, and describe each to Perfetto.

    neuron: run.log              the capture
      inferences
      latency                    a counter
      MDLA_5_0                   a lane, under the lane of its first span's parent
        MDLA_5_0 core0
          counters               those of the lane's ops
      setup

Where a lane's spans overlap, it has several tracks of one name, which Perfetto draws as one.
"""

import hashlib
from functools import lru_cache
from operator import attrgetter

import orjson

from nputrace._export.labels import shown_title
from nputrace._export.perfetto import packets
from nputrace._export.tracks import Track, Tracks
from nputrace._model import attributes as attr
from nputrace._model.records import Tier
from nputrace._model.traces import PlacedTrace

COUNTERS_GROUP = "counters"
_LAST = 10**6


@lru_cache(maxsize=4096)
def _uuid(*identity: object) -> int:
    digest = hashlib.blake2b(orjson.dumps(identity), digest_size=6).digest()
    return int.from_bytes(digest) + 1


class TrackLayout:
    def __init__(self, title: str, memo: bytes | None) -> None:
        saved = orjson.loads(memo) if memo else {}
        self._title = title
        self._capture_id: str = saved.get("capture_id", "")
        self._service: str = saved.get("service", "")
        self._tracks = Tracks([Track(**track) for track in saved.get("tracks", ())])
        #: For each lane: the lane above it, or None, and the number of its first track.
        self._lanes: dict[str, tuple[str | None, int]] = saved.get("lanes", {})
        self._described: set[int] = set()
        self._descriptors: list[bytes] = []

    def memo(self) -> bytes:
        names = {"capture_id": self._capture_id, "service": self._service}
        return orjson.dumps({**names, "tracks": self._tracks.tracks, "lanes": self._lanes})

    def assign(self, trace: PlacedTrace) -> list[int]:
        """Return the number of each row's track."""
        if not self._capture_id:
            self._capture_id = trace.capture_id
            self._service = str(dict(trace.resource)[attr.SERVICE_NAME])
        self._title = shown_title(self._title, trace)
        tracks = self._tracks.assign(trace)
        numbers = list(map(attrgetter("number"), tracks))
        for number in dict.fromkeys(numbers):
            if (lane := self._track(number).lane) not in self._lanes:
                above = trace.tree.parents[numbers.index(number)]
                # Devices stand beside the inferences. Set-up and summary keep their lanes inside.
                on_top = above < 0 or (
                    trace.tier is Tier.INFERENCE and tracks[above].lane == tracks[0].lane
                )
                self._lanes[lane] = (None if on_top else tracks[above].lane, number)
        return numbers

    def slices(self, number: int) -> int:
        """Return the uuid of a track that `assign` gave."""
        lane = self._track(number).lane
        above, first = self._lanes[lane]
        parent = self._capture() if above is None else self.slices(self._lanes[above][1])
        return self._describe(_uuid(self._capture_id, number), lane, parent, 2 * first)

    def latency(self, number: int) -> int:
        """Return the uuid of the latency counter, which is shown below the inferences' track."""
        rank = 2 * self._lanes[self._track(number).lane][1] + 1
        uuid = _uuid(self._capture_id, "latency")
        return self._describe(uuid, "latency", self._capture(), rank, "ns")

    def counter(self, number: int, name: str, unit: str) -> int:
        """Return the uuid of one counter of the ops on a track."""
        lane = self._track(number).lane
        parent = self.slices(self._lanes[lane][1])
        group = self._describe(_uuid(self._capture_id, lane, 0), COUNTERS_GROUP, parent, _LAST)
        return self._describe(_uuid(self._capture_id, number, name), name, group, number, unit)

    def take_descriptors(self) -> list[bytes]:
        """Describe the tracks that were first asked for since the last call."""
        descriptors, self._descriptors = self._descriptors, []
        return descriptors

    def start_batch(self) -> None:
        """Forget which tracks were described, since the next batch may start a new file."""
        self._described.clear()

    def _capture(self) -> int:
        return self._describe(_uuid(self._capture_id), f"{self._service}: {self._title}", None, 0)

    def _track(self, number: int) -> Track:
        return next(track for track in self._tracks.tracks if track.number == number)

    def _describe(
        self, uuid: int, name: str, parent: int | None, rank: int, unit: str | None = None
    ) -> int:
        if uuid not in self._described:
            self._described.add(uuid)
            self._descriptors.append(packets.track(uuid, name, parent, rank, unit))
        return uuid
