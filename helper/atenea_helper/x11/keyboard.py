"""Typing through XTEST, whatever the layout."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from Xlib import XK, X, error
from Xlib.ext import xinput, xtest

from atenea_helper.x11.windows import Screen, Window
from atenea_wire.failure import denied, invalid

_MODIFIERS = {"cmd": "Super_L", "shift": "Shift_L", "alt": "Alt_L", "ctrl": "Control_L"}
_NAMES = {
    **{name.lower(): name for name in ("Return", "Tab", "Escape", "BackSpace", "Delete", "space")},
    **{name.lower(): name for name in ("Up", "Down", "Left", "Right", "Home", "End", "Insert")},
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    "enter": "Return",
    "esc": "Escape",
    "pageup": "Prior",
    "pagedown": "Next",
}
LEAVING = (XK.XK_Return, XK.XK_Tab, XK.XK_Escape)  # These put nothing into a field.
_OF_THE_SERVER = {XK.XK_BackSpace, *range(XK.XK_F1, XK.XK_F12 + 1)}  # With Ctrl and Alt
_RUN_MAX_KEYS = 128
_GROUP_MASK = 0x6000  # Of the state: a layout other than the first is in use.


def keysym_of(key: str) -> int:
    """For one character, or for the name of a key."""
    if key in ("\n", "\t"):
        key = "enter" if key == "\n" else "tab"
    if len(key) == 1 and key >= " ":
        return ord(key) if ord(key) < 0x100 else 0x1000000 + ord(key)
    if name := _NAMES.get(key.lower().replace("_", "")):
        return int(XK.string_to_keysym(name))
    names = ", ".join(name for name in _NAMES if not name[1:].isdecimal())
    raise invalid(f"a key is one character, f1 to f12, or one of {names}")


def press(
    screen: Screen,
    window: Window,
    keysyms: Sequence[int],
    held: Sequence[str] = (),
    on_sent: Callable[[int], None] = lambda _: None,
) -> None:
    """A symbol that is on no key borrows an unused one, until the application has read it.

    `on_sent` is given the length of each run of keys, and may raise to stop the rest.
    """
    if {"ctrl", "alt"} <= set(held) and not _OF_THE_SERVER.isdisjoint(keysyms):
        raise denied("the X server takes that key as a shortcut, to end or to leave the session")
    display, first = screen.display, screen.display.display.info.min_keycode
    rows = display.get_keyboard_mapping(first, display.display.info.max_keycode - first + 1)
    state = screen.root.query_pointer().mask
    keys = {
        row[level]: (code, bool(level))
        for level in (1, 0)
        for code, row in reversed(list(enumerate(rows, first)))
        if row[level] and (row[level] >> 8 == 0xFF or not state & _GROUP_MASK)
    }
    unused = [code for code, row in enumerate(rows, first) if not any(row)]

    def stroke(*codes: int) -> None:
        for code in codes:
            xtest.fake_input(display, X.KeyPress, code)
        for code in reversed(codes):
            xtest.fake_input(display, X.KeyRelease, code)

    def code_of(name: str) -> int:
        if not (key := keys.get(XK.string_to_keysym(name))):
            raise invalid(f"this keyboard has no {name} key")
        return int(key[0])

    modifiers = [code_of(_MODIFIERS[name]) for name in dict.fromkeys(held)]
    shift = [] if "shift" in held else [code_of("Shift_L")]
    caps_lock = [code_of("Caps_Lock")] if state & X.LockMask else []
    for run, borrowed in _runs(keysyms, set(keys), unused):
        found = [keys.get(keysym) or (borrowed[keysym], False) for keysym in run]
        strokes = [(*modifiers, *shift * shifted, code) for code, shifted in found]
        try:
            for keysym, code in borrowed.items():
                display.change_keyboard_mapping(code, [(keysym, keysym)])
            with screen.frozen():
                if not screen.has_focus(window):
                    raise denied(f"{window.names[1]} does not have the keyboard's focus")
                if screen.keyboard_is_seized(window):
                    raise denied("another application has seized the keyboard, as a lock does")
                if _is_a_shortcut(screen, strokes, state & 0xFF & ~X.LockMask):
                    raise denied(
                        "the window manager or another program takes that key as a shortcut, so "
                        f"it would act outside {window.names[1]}"
                    )
                for codes in (caps_lock, *strokes, caps_lock):
                    stroke(*codes)
            if borrowed:
                screen.settle(window)
        finally:
            for code in borrowed.values():
                display.change_keyboard_mapping(code, [(X.NoSymbol, X.NoSymbol)])
            display.sync()
        on_sent(len(run))


def _is_a_shortcut(screen: Screen, strokes: Iterable[Sequence[int]], state: int) -> bool:
    """Whether a client has reserved one of these presses. X tells only by refusing a second claim.

    The core protocol and XInput 2 keep their claims apart, so both are asked.
    """
    display, presses = screen.display, set()
    masks = {c: 1 << bit for bit, row in enumerate(display.get_modifier_mapping()) for c in row}
    for codes in set(map(tuple, strokes)):
        held = state
        for code in codes:
            presses.add((code, held))
            held |= masks.get(code, 0)
    refusal, taken, mode = error.CatchError(error.BadAccess), False, X.GrabModeAsync
    for window in (*screen.lineage(display.get_input_focus().focus), screen.root):
        for code, held in presses:
            window.grab_key(code, held, False, mode, mode, onerror=refusal)
            window.ungrab_key(code, held)
            if display.has_extension(xinput.extname):
                claim = (xinput.AllDevices, X.CurrentTime, code, mode, mode, False, 0, [held])
                taken |= bool(window.xinput_grab_keycode(*claim).modifiers)
                window.xinput_ungrab_keycode(xinput.AllDevices, code, [held])
    display.sync()
    return taken or bool(refusal.get_error())


def _runs(
    keysyms: Sequence[int], known: set[int], unused: list[int]
) -> Iterator[tuple[list[int], dict[int, int]]]:
    """Each needs no more keys than can be borrowed at once."""
    if not unused and not known.issuperset(keysyms):
        raise invalid("a character is on no key, and this keyboard has none to spare")
    run: list[int] = []
    borrowed: dict[int, int] = {}
    for keysym in keysyms:
        lacking = keysym not in known and keysym not in borrowed
        if len(run) == _RUN_MAX_KEYS or (lacking and len(borrowed) == len(unused)):
            yield run, borrowed
            run, borrowed = [], {}
        if keysym not in known and keysym not in borrowed:
            borrowed[keysym] = unused[len(borrowed)]
        run.append(keysym)
    yield run, borrowed
