"""The README and the pages under docs/, taken apart."""

import re
import shlex
from functools import cache

import typer

from atenea.cli import app
from atenea.workflow.compiler import compile_plan
from atenea.workflow.plan import parse_plan
from harness import ROOT

PAGES = {
    path.name: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
# It names what the original has and Atenea lacks.
TRUE_TODAY = {name: text for name, text in PAGES.items() if name != "departures.md"}
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)


def blocks(text, *languages):
    return [body for language, body in _FENCED.findall(text) if language in languages]


def prose(text):
    return _FENCED.sub("", text)


def spans(text):
    """What stands between backticks, outside the blocks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(text))]


def tables(text):
    """Each as its header and its rows, which are lists of cells."""
    for found in re.findall(r"(?:^\|.*\n)+", prose(text), re.M):
        header, _, *rows = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in found.splitlines()
        )
        yield header, rows


def shell_lines(text):
    for block in blocks(text, "sh"):
        yield from block.replace("\\\n", "").splitlines()
    for block in blocks(text, "console"):
        yield from re.findall(r"^\$ (.*)", block.replace("\\\n", ""), re.M)


def calls(line):
    """The words after `atenea`, for each time that a shell line runs it."""
    for inner in re.findall(r"\$\((.*?)\)", line):
        yield from calls(inner)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if word in ("&&", "||", "|", ";", ">", ">>", "<", "&"):
            commands.append([])
        else:
            commands[-1].append(word)
    for words in filter(None, commands):
        if words[0] in ("claude", "codex", "opencode") and "--" in words:
            words = words[words.index("--") + 1 :]
        if words[0] in ("atenea", "bin/atenea"):
            yield words[1:]


def compiled(text, settings):
    known = {"agents": settings.agents, "lanes": settings.lanes, "processes": settings.processes}
    known |= {"process_families": settings.families, "trusted": True}
    return compile_plan(parse_plan(text, "plan.toml"), root=str(ROOT), workdir=None, **known)


@cache
def commands():
    """Every command and group by its words, with the top one under ()."""

    def below(command, path):
        yield path, command
        for name, each in getattr(command, "commands", {}).items():
            yield from below(each, (*path, name))

    return dict(below(typer.main.get_command(app.build()), ()))


def options(command):
    return [param for param in command.params if param.opts[0].startswith("-")]


@cache
def source_words():
    """Every word and flag of the project's programs."""
    folders = ("atenea", "actors", "helper", "supervision", "wire", "bench", "bin")
    suffixes = (".py", ".toml", ".sh", ".js", "")
    files = (p for f in folders for p in (ROOT / f).rglob("*") if p.suffix in suffixes)
    text = "\n".join(path.read_text() for path in files if path.is_file())
    return {*re.findall(r"\w+", text), *re.findall(r"--[\w-]+", text)}


def refute(found):
    """Fail with all of them, which a comparison with [] would cut short."""
    assert not found, "\n" + "\n".join(map(str, found))
