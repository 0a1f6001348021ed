"""A GTK window, 300 by 200, that writes what happens to it on stdout. Arguments: its class, x, y.

From the top, 50 pixels each: a red area, a field, a password field, and a button.
A line on stdin gives it an order: move, grab the keyboard, or open a window of another class.
"""

import json
import sys

import gi

gi.require_version("Gtk", "3.0")
from gi.repository import Gdk, GLib, Gtk  # noqa: E402


def say(*words):
    print(json.dumps(words), flush=True)


def on_order(*_):
    match json.loads(sys.stdin.readline()):
        case "grab":
            say(Gdk.keyboard_grab(window.get_window(), False, Gdk.CURRENT_TIME).value_nick)
        case str(other):
            second = Gtk.Window(title=other, child=Gtk.Label(label=f"inside {other}"))
            second.set_wmclass(other.lower(), other)
            second.connect("map-event", lambda *_: GLib.idle_add(say, "shown") and None)
            second.show_all()
        case point:
            window.move(*point)
    return True


name, x, y = sys.argv[1:]
window, rows = Gtk.Window(title=name, resizable=False), Gtk.Box(orientation="vertical")
window.set_wmclass(name.lower() + "-main", name)
area, field, secret = Gtk.EventBox(), Gtk.Entry(), Gtk.Entry(visibility=False, text="hunter2")
button = Gtk.Button(label="Send")
area.override_background_color(Gtk.StateFlags.NORMAL, Gdk.RGBA(1, 0, 0, 1))
area.add_events(Gdk.EventMask.SCROLL_MASK)
for widget in (area, field, secret, button):
    widget.set_size_request(300, 50)
    rows.add(widget)
area.connect("button-press-event", lambda _, event: say("press", event.x, event.y))
area.connect("button-release-event", lambda _, event: say("release", event.x, event.y))
area.connect("scroll-event", lambda _, event: say("scroll", event.direction.value_nick))
field.connect("activate", lambda _: say("entered", field.get_text()))
field.connect("populate-popup", lambda _, menu: menu.connect("map-event", lambda *_: say("menu")))
secret.connect("changed", lambda _: say("password"))
button.connect("clicked", lambda _: say("clicked"))
window.connect("map-event", lambda *_: GLib.idle_add(say, "shown") and None)
window.add(rows)
window.move(int(x), int(y))
GLib.io_add_watch(sys.stdin, GLib.IO_IN, on_order)
window.show_all()
Gtk.main()
