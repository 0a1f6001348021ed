"""What a step may ask for, given whether its lane is on this machine or on a cluster."""

from __future__ import annotations

from atenea.settings.load import Settings
from atenea.workflow.graph import Graph
from atenea_wire.failure import invalid


def check(graph: Graph, settings: Settings) -> None:
    """Done again at each start, since the settings may have changed since the plan was read."""
    remote = settings.file.workflow.remote
    far = remote.lanes if remote else ()
    for step in graph.steps:
        if step.lane not in settings.lanes:
            problem = f'lane "{step.lane}" is not declared in [workflow.lanes]'
        elif step.lane not in far:
            if not step.resources:
                continue
            problem = "`resources` applies only in a lane of [workflow.remote]"
        elif step.uses:
            problem = f'uses: lane "{step.lane}" is remote, and processes run on this machine'
        else:
            continue
        raise invalid(f'step "{step.id}": {problem}')
