"""An X server in a service's network namespace, and GTK windows on it."""

import json
import os
import select
import subprocess

from harness import PATIENCE_S, PROGRAMS


class Desk:
    def __init__(self, atenea, stack):
        self.atenea, self._stack = atenea, stack
        number = next(n for n in range(200 + os.getpid() % 700, 999) if _is_free(n))
        self.env = {"DISPLAY": f":{number}", "HOME": str(atenea.home / "desk"), "LANG": "C.UTF-8"}
        self.env |= {"PATH": "/usr/bin:/bin", "XDG_RUNTIME_DIR": self.env["HOME"]}
        os.mkdir(self.env["HOME"], 0o700)
        quiet = ("-nolisten", "tcp", "-nolisten", "unix", "-noreset", "-displayfd", "1")
        next_line(self.run("Xvfb", f":{number}", "-screen", "0", "1280x800x24", *quiet))
        address = f"--address=unix:path={self.env['HOME']}/bus"
        bus = self.run("dbus-daemon", "--session", "--nofork", "--print-address", address)
        self.env["DBUS_SESSION_BUS_ADDRESS"] = next_line(bus).strip()

    def run(self, *argv):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        argv = [*self.atenea.network.enter, *map(str, argv)]
        process = self._stack.enter_context(subprocess.Popen(argv, env=self.env, **pipes))
        self._stack.callback(process.terminate)
        return process

    def form(self, name, x, y, **env):
        words = [f"{key}={value}" for key, value in env.items()]
        form = self.run(
            "env", *words, "/usr/bin/python3", "-Wignore", PROGRAMS / "gtk_form.py", name, x, y
        )
        assert heard(form) == ["shown"]
        return form


def _is_free(number):
    return not any(map(os.path.exists, (f"/tmp/.X11-unix/X{number}", f"/tmp/.X{number}-lock")))


def next_line(process):
    assert select.select([process.stdout], [], [], PATIENCE_S)[0]
    return process.stdout.readline().decode()


def heard(form):
    return json.loads(next_line(form))
