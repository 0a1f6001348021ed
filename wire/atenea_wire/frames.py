"""The frames of the channel. A connection carries one call.

To the service: [version, kind, payload]. From it: [kind, payload]. These shapes, FAIL, END and
the `shutdown` request never change, so that any version can refuse or stop any other.
"""

from atenea_wire.version import VERSION

HELLO = VERSION.encode()

# From the client
REQUEST = b"request"  # JSON: one of atenea_wire.messages, which opens the call
# Either way
DATA = b"data"  # Its meaning depends on the request.
# From the service
ACK = b"ack"  # The request was taken up before its deadline.
OUT = b"out"  # For the client's stdout
ERR = b"err"  # For the client's stderr
GAP = b"gap"  # How many frames were dropped here because the client was not reading
CUT = b"cut"  # It ends unanswered, as if the core had gone.
END = b"end"  # The exit code
FAIL = b"fail"  # JSON: {"kind", "message"}

# The DATA that a client sends during a request for work
CANCEL, YES, NO = b"cancel", b"yes", b"no"
DECLINED = -1  # In END: the request names other settings than this tree runs on.
