"""Put the rows of a subgraph inside the operator that ran it, so that their time counts once.

Rows come in the order in which they began, and nothing marks the end of a body. So a body is the
rows that fit in its operator's ticks, up to the last one that can end such a body.
"""

import re

from nputrace._formats.tflm.reports import TickRow

#: By operator, the tags that can end its body. A loop ends with its condition, and the subgraph
#: of `CALL_ONCE` only assigns variables.
CONTROL_FLOW = {
    "WHILE": re.compile("LESS|GREATER|EQUAL|NOT_EQUAL|LOGICAL_|REDUCE_A"),
    "CALL_ONCE": re.compile("ASSIGN_VARIABLE"),
    "IF": re.compile(""),
}
_MAX_DEPTH = 8


def with_bodies(rows: list[TickRow]) -> list[TickRow]:
    """Move rows into the control-flow operators that ran them. Return the outermost rows."""
    later: list[TickRow] = []  # the next row is last, and inner bodies are found first
    for row in reversed(rows):
        if row.ticks and row.tag in CONTROL_FLOW:
            body = tuple(later.pop() for _ in range(_body_length(row, later)))
            row = row._replace(body=body, depth=max((r.depth + 1 for r in body), default=0))
        later.append(row)
    return later[::-1]


def _body_length(operator: TickRow, later: list[TickRow]) -> int:
    length, ticks_left = 0, operator.ticks or 0
    for count, row in enumerate(reversed(later), 1):
        ticks_left -= row.ticks or 0
        if ticks_left < 0 or row.depth == _MAX_DEPTH:
            break
        if CONTROL_FLOW[operator.tag].match(row.tag):
            length = count
    return length
