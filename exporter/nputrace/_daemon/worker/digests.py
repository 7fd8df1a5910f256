"""Tell whether later data has altered an exported record.

A digest covers the shape and the times, so that renaming a span in a release revises nothing.
"""

from nputrace._input.values import digest, digest_of_numbers
from nputrace._model.records import Leaves, Record, Span


def digest_of(record: Record) -> str:
    def times(span: Span) -> tuple[object, ...]:
        if isinstance(leaves := span.children, Leaves):
            columns = digest_of_numbers(leaves.starts_ns or (), leaves.durations_ns)
            return span.start_ns, span.duration_ns, columns
        return span.start_ns, span.duration_ns, *map(times, span.children)

    return digest(times(record.root), record.error is None)
