"""The manual names the commands and flags that there are, and no others."""

import re

from atenea.cli import app
from manual.pages import PAGES, TRUE_TODAY, commands, options, refute, source_words, spans, tables

EVERYWHERE = {"--config", "--help", "-h"}
GROUPS = ("workflow", "config", "service", "backup")
OTHER_PROGRAMS = {"--", "--resources"}


def spelled(option):
    default = "" if option.default in (None, False, "") else f" ({option.default})"
    return " or ".join(f"`{flag}`" for flag in option.opts) + default


def test_the_reference_has_each_command_with_its_flags_and_their_defaults():
    listed = {
        tuple(re.match(r"`([a-z -]+?)(?: [^a-z]|`)", row[0])[1].split()): set(row[1].split(", "))
        for header, rows in tables(PAGES["commands.md"])
        if header[:2] == ["Command", "Flags"]
        for row in rows
    }
    real = {
        path: set(map(spelled, options(command))) or {""}
        for path, command in commands().items()
        if path and (command.params or not hasattr(command, "commands"))
    }
    assert listed == real
    for option in options(commands()[()]):
        assert option.opts[0] in PAGES["commands.md"]


def test_each_command_is_found_in_the_module_that_the_application_names():
    declared = {name for names in app._MODULES.values() for name in names}
    assert declared == {path[0] for path in commands() if path}


def wrong_in(span):
    """Why a mention such as `atenea workflow resume --failed` is not of this command line."""
    words = span.partition(" -- ")[0].replace("[", " ").replace("]", " ").split()
    is_ours = words[:1] in (["atenea"], ["bin/atenea"])
    words = words[is_ours:]
    path = ()
    while words and (*path, words[0]) in commands():
        path += (words.pop(0),)
    if not (is_ours or path) or path == ("wrap",):  # Whose last words are the client's
        return None
    command = commands()[path]
    if is_ours and hasattr(command, "commands") and words and re.fullmatch("[a-z-]+", words[0]):
        return None if words[0].startswith("-") else f"no command {words[0]}"
    known = EVERYWHERE.union(*(option.opts for option in options(command)))
    flags = (word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word))
    return next((f"no flag {flag}" for flag in flags if flag not in known), None)


def test_the_commands_that_sentences_mention_exist():
    assert wrong_in("atenea workflow rsume") and wrong_in("status [--jsno]")
    mentions = ((name, span) for name, text in TRUE_TODAY.items() for span in spans(text))
    wrong = ((name, span, why) for name, span in mentions if (why := wrong_in(span)))
    # A page about a group may leave the group's name out.
    refute([each for each in wrong if all(wrong_in(f"atenea {g} {each[1]}") for g in GROUPS)])


def test_a_flag_that_is_mentioned_alone_is_one_that_the_code_takes_or_passes_on():
    known = source_words().union(*(o.opts for c in commands().values() for o in options(c)))
    unknown = [
        (name, flag)
        for name, text in TRUE_TODAY.items()
        for span in spans(text)
        if span.startswith("--")
        and (flag := re.split("[ =]", span)[0]) not in known | OTHER_PROGRAMS
    ]
    refute(unknown)
