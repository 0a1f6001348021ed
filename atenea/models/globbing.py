"""The `Glob` tool's child: lists the files of its directory that match a pattern on stdin."""

from __future__ import annotations

import os
import re
import sys

import msgspec

from atenea.confinement import inside, is_sensitive
from atenea.providers.search.scan import Tree

_LISTED_MAX = 500
_WILD = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")"}
_TOKEN = re.compile(r"\*\*/|\*\*|\[[^]/]+\]|.", re.DOTALL)


def translate(pattern: str) -> str:
    parts, depth = [], 0
    for token in _TOKEN.findall(pattern):
        depth += (token == "{") - (token == "}")
        if token == "," and depth:
            parts.append("|")
        elif token.startswith("[") and len(token) > 1:
            parts.append(token.replace("[!", "[^", 1))
        else:
            parts.append(_WILD.get(token) or re.escape(token))
    return "".join(parts)


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, tuple[str, ...]])
    pattern, sensitive = job
    try:
        wanted = re.compile(translate(inside(os.getcwd(), pattern) or pattern.removeprefix("./")))
    except re.error:
        sys.exit("the pattern has an unbalanced bracket or brace")
    paths = filter(wanted.fullmatch, map(os.fsdecode, Tree([".git"]).files([""])))
    found = [path for path in paths if not is_sensitive(path, sensitive)]
    if len(found) > _LISTED_MAX:
        found[_LISTED_MAX:] = [f"[and {len(found) - _LISTED_MAX:,} more; narrow the pattern]"]
    sys.stdout.buffer.write(os.fsencode("\n".join(found)))


if __name__ == "__main__":
    main()
