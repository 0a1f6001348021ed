"""What a bridge and the service say to each other once a `Bridge` request is taken up.

The bridge sends each line of its client as one frame, and both ends count them from 1. The
service sends frames of the form `HEAD PAYLOAD`. A HEAD that is a number settles that line, and
its payload, if any, is the answer. So the bridge knows what is open without reading any JSON.

If the service ends the request, it has acted on no line that is still open, and the bridge keeps
those for the next core. If the request fails or is cut off, any of them may have run.
"""

# Heads
OPEN = b"o"  # Lines may be sent from now on.
TELL = b"t"  # A message for the client that settles nothing
MEMENTO = b"m"  # What the next core needs, to go on without a new handshake

CRASHED = 1  # The exit code that ends the request of a chat that crashed

# From the bridge, where no line could be this: the client has read another TAKEN_BYTES.
TAKEN = b"\n"
TAKEN_BYTES = 1 << 20

# At either of these the bridge reads its client only once a second, which lets cancellations in.
WINDOW_LINES = 2048
WINDOW_BYTES = 128 << 20
