"""A query as an RE2 pattern, which like ripgrep's takes linear time on any text."""

from __future__ import annotations

import re

import re2

from atenea.providers.search.query import Query
from atenea_wire.failure import invalid

# RE2's own classes are ASCII, and ripgrep's are Unicode.
_CLASSES = {"w": r"\pL\pM\p{Nd}\p{Nl}\p{Pc}", "d": r"\p{Nd}", "s": r"\s\v\x{85}\pZ"}
_NOT_WORD = f"[^{_CLASSES['w']}]"
_CODE_POINT = re.compile(r"\\(?:[uU]\{(\w+)\}|u(\w{4})|U(\w{8})|.)", re.DOTALL)
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]", re.DOTALL)


class Pattern:
    def __init__(self, query: Query) -> None:
        """Raises `invalid_input` for a regular expression that does not compile."""
        plain = query.match_case and not query.regex and not query.whole_word
        self._literal = query.text.encode() if plain else None
        self._group = int(query.whole_word)
        options = re2.Options()
        options.case_sensitive, options.never_nl = query.match_case, True
        options.log_errors, options.max_mem = False, 256 << 20
        source = _translate(query.text) if query.regex else re2.escape(query.text)
        try:
            self._regex = re2.compile(f"(?m){source}".encode(), options)
            if query.whole_word:
                source = f"(?m)(?:^|{_NOT_WORD})({source})(?:{_NOT_WORD}|$)"
                self._regex = re2.compile(source.encode(), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace").replace("(?m)", "")
            raise invalid(f"regex parse error: {reason[:300]}") from None

    def find(self, text: bytes, position: int) -> int:
        """Where the first match from `position` starts, or -1."""
        if self._literal:
            return text.find(self._literal, position)
        match = self._regex.search(text, position)
        return int(match.start(self._group)) if match else -1


def _translate(regex: str) -> str:
    spelled = _CODE_POINT.sub(lambda m: rf"\x{{{m[m.lastindex]}}}" if m.lastindex else m[0], regex)
    return _TOKEN.sub(_in_unicode, spelled)


def _in_unicode(match: re.Match[str]) -> str:
    token = match[0]
    if token.startswith("["):
        return re.sub(r"\\(.)", lambda inner: _CLASSES.get(inner[1], inner[0]), token)
    if token == r"\n":
        raise invalid("regex parse error: a match lies on one line, so it holds no newline")
    if token in (r"\<", r"\>"):  # RE2 would look for the character itself.
        raise invalid(rf"regex parse error: {token} is not supported; write \b, or use whole_word")
    if members := _CLASSES.get(token[1].lower()):
        return f"[{'^' * token[1].isupper()}{members}]"
    return token
