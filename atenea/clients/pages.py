"""One HTTP GET, straight to its host: no proxy, and no redirect followed."""

from __future__ import annotations

import http.client
from contextlib import closing
from urllib.parse import quote, urlsplit

from atenea_wire.failure import unavailable

_TIMEOUT_S = 5.0


def get(url: str, body_max_bytes: int = 0) -> tuple[int, bytes]:
    """The status, and the start of the body. Raises `Failure` if nothing answers in HTTP."""
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    path = parts._replace(scheme="", netloc="", fragment="").geturl() or "/"
    try:
        with closing(kind(parts.netloc, timeout=_TIMEOUT_S)) as connection:
            connection.request("GET", quote(path, safe="%/?=&+:@,;"))
            response = connection.getresponse()
            return response.status, response.read(body_max_bytes)
    except OSError as error:
        raise unavailable(f"{url} does not answer: {error.strerror or error}") from None
    except (http.client.HTTPException, UnicodeError):
        raise unavailable(f"{url} does not answer in HTTP") from None
