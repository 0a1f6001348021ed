"""What a bridge and the service say to each other once a `Chat` request is taken up.

The bridge sends each line of its client as one frame, and both ends count them from 1. The
service sends frames of the form `HEAD PAYLOAD`. A HEAD that is a number settles that line, and
its payload, if any, is the answer. So the bridge knows what is open without reading any JSON.
"""

OPEN = b"o"  # Lines may be sent from now on.
TELL = b"t"  # A message for the client that settles nothing
AGAIN = b"a"  # The line with this number was not acted on: hold it for the next core.
MEMENTO = b"m"  # What the next core needs, to go on without a new handshake

# The bridge stops reading its client at either of these, which bounds what one chat can queue.
WINDOW_LINES = 2048
WINDOW_BYTES = 128 << 20
