"""Reading a file that is to be imported."""

from atenea.settings.decode import read_text
from atenea_wire.failure import invalid


def read_source(path: str) -> str:
    """Its text, with every line ending in a bare newline."""
    if any("\ud800" <= character <= "\udfff" for character in path):
        raise invalid("the path is not UTF-8, so settings cannot hold it; rename it")
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise invalid(f"line {line} holds a NUL character; save the file as UTF-8")
    return text
