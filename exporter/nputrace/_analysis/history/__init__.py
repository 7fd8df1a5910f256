"""Run history: which latencies changed, since when and why, and which boards have gone silent.

`report.assess` is the way in. `effects` splits each night into what the lab, a board, a
model and one series did; `steps` looks for a step in each of those; `changes` makes one entry of
each cause; and `explain` names its ops and attributes.
"""
