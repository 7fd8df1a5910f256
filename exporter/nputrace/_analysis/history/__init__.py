"""Find out which latencies changed, since when and why, and which boards stopped reporting.

`assessment.assess` is the way in. `steps` finds the steps in one sequence of latencies, `changes`
applies it to each series and to pools of them, `groups` makes one entry of each cause, and
`explain` names its ops and attributes. `report` adds the time and the user's decisions.
"""
