"""`--exportProfile`: the number of runs, and then each layer's averages."""

from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.tensorrt.layers import PREFIX, Layer, averaged
from nputrace._input.json_stream import JsonText, escaping_names
from nputrace._input.limits import check_spans
from nputrace._input.source import Source
from nputrace._input.values import flattened, integer, length_ns
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import Record

_mend = escaping_names("timeMs")


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    text = JsonText(source)
    profiles = text.arrays(lambda entry: "averageMs" in entry, diagnostics, _mend)
    for position, entries in enumerate(profiles):
        line, count, layers = text.line, None, list[Layer]()
        for entry in entries:
            try:
                if "count" in entry:
                    count = integer(entry["count"])
                    continue
                name, average_ns = str(entry.pop("name")), length_ns(entry.pop("averageMs"), "ms")
            except (KeyError, ValueError):
                text.warn_of_entry(diagnostics)
                continue
            layers.append(Layer(name, average_ns, dict(flattened(PREFIX, entry))))
            check_spans(len(layers), "profile a smaller model", text.line)
        if layers:
            record = averaged(layers, count, line)
            record.error = "the profile stops early" if text.cut else None
            yield assign_key(record, position, may_grow=text.cut)
