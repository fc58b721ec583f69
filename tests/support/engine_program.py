"""A small stand-in for an inference engine, which the pods of the real node run. See `engine`.

Rank 0 is the leader. Every other rank finds it by its DNS name, joins it once, and keeps the
connection open. A pod outside a group is a leader without workers.

Each pod answers HTTP requests with its state as JSON:

- `/` succeeds on a leader that has all its ranks.
- `/generate` takes a while, and succeeds on a leader that still has all its ranks by then.
- `/ready` succeeds on a leader that listens, and on a worker while it is connected to its leader.
- `/status` always succeeds.
- `/crash` makes the process fail, and every restart of it in this pod too.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

HTTP_PORT, _RANKS_PORT = 8080, 2000
_GENERATION_SECONDS = 0.2
# The pod's shared memory outlasts its containers.
_CRASHED = Path("/dev/shm/crashed")


class Engine:
    def __init__(self):
        self.pod = os.environ["POD_NAME"]
        self.rank = int(os.environ.get("GROVE_PCSG_POD_INDEX", "0"))
        self.size = int(os.environ.get("GROVE_PCSG_TEMPLATE_NUM_PODS", "1"))
        self.workers = {}  # Ranks, by connection.
        self.joined = None
        self.ready = self.draining = False

    def run(self):
        # A handler would not run if another thread took the signal while the main one sleeps.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        _listen(HTTP_PORT, self.answer)
        if self.rank == 0:
            _listen(_RANKS_PORT, self.admit)
            self.ready = True
        else:
            threading.Thread(target=self.join, daemon=True).start()
        signal.sigwait([signal.SIGTERM])
        self.drain()

    def drain(self):
        """Go on as before for a while, as a server does that finishes its requests."""
        self.draining = True
        time.sleep(float(os.environ["DRAIN_SECONDS"]))
        os._exit(0)

    def admit(self, reader, writer):
        self.workers[reader] = int(reader.readline())
        try:
            writer.write(f"{self.pod}\n".encode())
            reader.read()
        finally:
            del self.workers[reader]

    def join(self):
        """Stay with the first leader that answers. A worker that loses it is never ready again."""
        name = "{GROVE_PCSG_NAME}-{GROVE_PCSG_INDEX}-{LEADER_CLIQUE}-0.{GROVE_HEADLESS_SERVICE}"
        address = name.format_map(os.environ), _RANKS_PORT
        while True:
            with suppress(OSError), socket.create_connection(address, timeout=2) as connection:
                connection.sendall(b"%d\n" % self.rank)
                with connection.makefile() as reader:
                    if leader := reader.readline().strip():
                        print(f"joined {leader}", flush=True)
                        self.joined, self.ready = leader, True
                        connection.settimeout(None)
                        reader.read()
            if self.joined:
                self.ready = False
                return
            time.sleep(1)

    def answer(self, reader, writer):
        if not (request := reader.readline().split()):
            return
        while reader.readline().strip():
            pass
        path = request[1].decode()
        if path == "/generate":
            time.sleep(_GENERATION_SECONDS)
        whole = self.rank == 0 and {0, *self.workers.values()} == set(range(self.size))
        good = {"/": whole, "/generate": whole, "/ready": self.ready}.get(path, True)
        status = HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE
        state = {"pod": self.pod, "joined": self.joined, "draining": self.draining}
        body = json.dumps(state)
        head = f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\n\r\n{body}".encode())
        if path == "/crash":
            _CRASHED.touch()
            os._exit(1)


class _Server(ThreadingTCPServer):
    allow_reuse_address, request_queue_size = True, 128


def _listen(port, serve):
    class Handler(StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                serve(self.rfile, self.wfile)

    server = _Server(("", port), Handler)
    threading.Thread(target=server.serve_forever, args=[None], daemon=True).start()


if __name__ == "__main__":
    if _CRASHED.exists():
        sys.exit("this pod has crashed before")
    Engine().run()
