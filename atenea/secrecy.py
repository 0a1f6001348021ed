"""What counts as a credential, and the ways in which a program may spell one."""

from __future__ import annotations

import base64
import json
import os
import re
from urllib.parse import quote, quote_plus, unquote

NAME = re.compile(
    r"TOKEN(?!S|IZ)|SECRET|PASSW|CREDENTIAL|AUTHORIZATION|(?:API|[-_])KEY$|(?:^|_)(?:PASS|PIN)$",
    re.IGNORECASE,
)
_ARGUMENT = re.compile(
    r"""(?ix) (?: (?<![\w-]) - [\w-]* (?:token|secret|password|key) [=\ ]  # --api-key X
        | [?&] \w* key =  # ?apikey=X
        | (?:token|secret|password|[-_]key) (?: = | :\ * )  # API_TOKEN=X, X-Api-Key: X
        | \b (?:bearer | authorization: \ * (?:basic|token)) \ +
    ) ['"]? ([^\s&'"]+)"""
)
_USER_INFO = re.compile(r"://([^\s/:@]*):([^\s/]+)@")
_BASE64_MIN_CHARS = 8  # Fewer would turn up by chance in other Base64.


def in_command(line: str) -> list[str]:
    """What looks like a credential in a command line or a URL."""
    return _ARGUMENT.findall(line) + url_passwords(line)


def url_passwords(text: str) -> list[str]:
    return [each for _, written in _USER_INFO.findall(text) for each in {written, unquote(written)}]


def spellings(secret: str) -> set[str]:
    """As it is, and as JSON, Python, a URL, hexadecimal and Base64 write it."""
    data = os.fsencode(secret)
    found = {secret, repr(secret)[1:-1], data.hex(), data.hex().upper()}
    found |= {json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    found |= {quote(data), quote(data, safe=""), quote_plus(data)}
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        found.add(encode(data).decode().rstrip("="))
        # Inside a longer text, as in Basic authentication, it has one of three alignments. The
        # characters at its two ends depend on its neighbours.
        for lead in range(3):
            inner = encode(bytes(lead) + data)[(lead * 4 + 2) // 3 : (lead + len(data)) * 4 // 3]
            if len(inner) >= _BASE64_MIN_CHARS:
                found.add(inner.decode())
    return found
