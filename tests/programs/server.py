"""A line server for tests: server.py PORT [slow=SECONDS] [gate=FILE].

It appends its pid to ./server.pids, and answers each line:
`pid`, `echo TEXT`, `sleep SECONDS`, `quit`, or an HTTP GET (503 while ./sick exists).
"""

import os
import socketserver
import sys
import time

options = dict(word.split("=") for word in sys.argv[2:])
with open("server.pids", "a") as pids:
    print(os.getpid(), file=pids)
time.sleep(float(options.get("slow", 0)))
while "gate" in options and not os.path.exists(options["gate"]):
    time.sleep(0.01)


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            verb, _, rest = line.strip().partition(b" ")
            if verb == b"GET":
                while self.rfile.readline().strip():
                    pass
                status = b"503 Sick" if os.path.exists("sick") else b"200 OK"
                self.wfile.write(b"HTTP/1.0 %s\r\n\r\n" % status)
                return
            if verb == b"quit":
                print("asked to quit", flush=True)
                os._exit(0)
            if verb == b"sleep":
                time.sleep(float(rest))
            self.wfile.write((rest if verb == b"echo" else b"%d" % os.getpid()) + b"\n")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
