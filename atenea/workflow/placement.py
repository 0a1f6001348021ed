"""What a step may ask for, given whether its lane is on this machine or on a cluster."""

from __future__ import annotations

from atenea.settings.load import Settings
from atenea.workflow.graph import Graph
from atenea_wire.failure import denied, invalid


def check(graph: Graph, settings: Settings, from_chat: bool = False) -> None:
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
    if any(step.lane in far for step in graph.steps):
        root_on_workers(graph.root, settings, from_chat)


def root_on_workers(root: str, settings: Settings, from_chat: bool) -> str:
    """Raises `Failure` if that may be the checkout of another repository than the one at `root`."""
    remote = settings.file.workflow.remote
    assert remote is not None
    if remote.repository is not None:
        if not (bound := settings.repositories.get(remote.repository)):
            raise invalid(f'[workflow.remote] repository: "{remote.repository}" is not declared')
        if bound.root != root:
            raise denied(f'the workers hold "{bound.id}", so a remote lane cannot work on {root}')
    elif from_chat and remote.root not in (None, root):
        raise denied(
            "a chat may use a remote lane only once [workflow.remote] says whose checkout its "
            'root is; declare that repository, and write repository = "ID" there'
        )
    return remote.root or root
