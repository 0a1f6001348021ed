"""Reads a PNG, and writes it with its longest side at most the first argument."""

import io
import sys

from PIL import Image

if __name__ == "__main__":
    image = Image.open(io.BytesIO(sys.stdin.buffer.read()), formats=["PNG"])
    image.thumbnail((int(sys.argv[1]),) * 2)
    image.save(sys.stdout.buffer, "PNG", compress_level=3)
