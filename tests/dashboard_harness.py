"""A client of the dashboard, and settings that switch it on."""

import contextlib
import http.client
import json

from harness import PATIENCE_S, free_port, toml

NODE = "control/dashboard/web-server"


class Dashboard:
    def __init__(self, atenea, **keys):
        self.atenea = atenea
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        keys = {"enabled": True, "listen": f"127.0.0.1:{self.port}", **keys}
        self.table = "[dashboard]\n" + "".join(f"{k} = {toml(v)}\n" for k, v in keys.items())

    @property
    def token(self):
        return (self.atenea.state / "dashboard.token").read_text().strip()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)

    def open(self, path, headers=None, method="GET", body=None, token=True):
        """The response, unread. Closing it closes the connection."""
        connection = self.connect()
        bearer = {"Authorization": f"Bearer {self.token}"} if token else {}
        connection.request(method, path, body, {"Connection": "close"} | bearer | (headers or {}))
        return connection.getresponse()

    def fetch(self, *args, **options):
        with self.open(*args, **options) as response:
            response.text = response.read().decode()
        return response

    def api(self, route, status=200):
        response = self.fetch(f"/api/v1/{route}")
        assert response.status == status, response.text
        return json.loads(response.text)

    def data(self, route):
        return self.api(route)["data"]

    def pages(self, route):
        found = [self.api(route)]
        while cursor := found[-1].get("next_cursor"):
            found.append(self.api(f"{route}&cursor={cursor}"))
        return [page["data"] for page in found]

    @contextlib.contextmanager
    def events(self, query="", **options):
        """The frames of the stream that have data, each as a table of its fields."""

        def frames():
            fields = {}
            for line in response:
                name, _, value = line.decode().rstrip("\n").partition(": ")
                if name:
                    fields[name] = value
                elif "data" in (frame := fields):
                    fields = {}
                    yield frame | {"data": json.loads(frame["data"])}

        with self.open(f"/api/v1/events{query}", **options) as response:
            assert response.getheader("Content-Type") == "text/event-stream"
            response.peek(1)  # Its place in the stream is now fixed.
            yield frames()
