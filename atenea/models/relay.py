"""Joins stdin and stdout to a turn's tools. Run as a script, it imports next to nothing."""

import _socket
import posix
import select
import sys


def main(name: str) -> None:
    tools = _socket.socket(_socket.AF_UNIX)
    tools.connect(f"\0{name}")
    sinks = {0: tools.fileno(), tools.fileno(): 1}
    while True:
        for source in select.select(list(sinks), [], [])[0]:
            if not (data := posix.read(source, 1 << 16)):
                return
            while data:
                data = data[posix.write(sinks[source], data) :]


if __name__ == "__main__":
    main(sys.argv[1])
