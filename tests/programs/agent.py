"""An agent that notes its assignment, and does as its objective says.

The objective is a JSON list of reports, or of shell lines that stand in for the agent: one for
each of its runs, the last for all that follow. Its criterion names the file of assignments.
"""

import json
import os
import sys

work = json.load(sys.stdin)
with open(work["task"]["criterion"], "a+") as notes:
    notes.write(json.dumps(work) + "\n")
    notes.seek(0)
    runs = len(notes.readlines())
script = json.loads(
    work["task"]["objective"].partition("answered to: ")[2] or work["task"]["objective"]
)
turn = script[min(runs, len(script)) - 1]
if isinstance(turn, str):
    os.execv("/bin/sh", ["sh", "-c", turn])
json.dump(turn, sys.stdout)
