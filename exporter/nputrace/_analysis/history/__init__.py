"""Find out which latencies changed, since when and why, and which boards stopped reporting.

A *series* has one latency for each run of a model on a board. A *step* is a lasting rise or fall in
one series, and a *change* groups the steps that seem to have one cause.

Start reading at `assessment.assess`. `steps` finds the steps in one list of latencies, `changes`
applies that to the whole lab, `groups` joins steps into changes, and `explain` names the ops and
attributes behind each. `report` then applies the current time and the user's decisions.
"""
