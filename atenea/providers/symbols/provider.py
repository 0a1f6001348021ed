"""The `local` runner's answers about symbols, which its parser gives."""

from __future__ import annotations

import sys

from atenea.providers.contract import Answer, Host, Question
from atenea.providers.replies import from_helper
from atenea.settings.values import Duration

_COMMAND = (sys.executable, "-I", "-m", "atenea.providers.symbols.parser")
_IDLE = Duration(15 * 60)


async def answer(host: Host, question: Question) -> Answer:
    parser = host.helper(
        "parser", command=_COMMAND, cwd="/", protocol_mode="legacy", idle_timeout=_IDLE
    )
    job = {
        "root": question.repository.root,
        "sensitive": question.settings.sensitive,
        "skip_dirs": question.settings.file.orchestrator.local.skip_dirs,
        "payload": question.payload,
    }
    found = from_helper(await parser.call(question.implementation.capability, job))
    return Answer(**found, confined=True, tool_version=parser.version)
