"""Step tables to build plans from. A key given as None is left out."""


def run(name, **keys):
    return {key: v for key, v in ({"id": name, "run": "true"} | keys).items() if v is not None}


def agent(name, type="filereader", **keys):
    usual = {"agent": type, "objective": "read", "criterion": "exact", "effects": ["read"]}
    return run(name, **{"run": None} | usual | keys)


def review(name, subject, **keys):
    return agent(name, "reviewer", subject=subject, **keys)


def edit(name, **keys):
    return agent(name, "editor", effects=["read", "write"], **keys)
