"""Reserves Ctrl+J by the core protocol and K by XInput 2. Each line on stdin counts its presses."""

import sys

from Xlib import XK, X, display
from Xlib.ext import xinput

server, mode = display.Display(), X.GrabModeAsync
root = server.screen().root
j, k = map(server.keysym_to_keycode, (XK.XK_j, XK.XK_k))
root.grab_key(j, X.ControlMask, False, mode, mode)
root.xinput_grab_keycode(xinput.AllMasterDevices, 0, k, mode, mode, False, xinput.KeyPressMask, [0])
for _ in sys.stdin:
    server.sync()
    events = (server.next_event() for _ in range(server.pending_events()))
    print(sum(event.type != X.MappingNotify for event in events), flush=True)
