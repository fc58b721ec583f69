"""The `grove` command as a real process, without the second or two that its imports take."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _server(_number):
    """It ends when this process does, since its socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        script = Path(__file__).with_name("fork_server.py")
        process = subprocess.Popen(
            [sys.executable, "-P", script, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            process_group=0,
        )
    return ours, process


class Fork:
    """As much of `subprocess.Popen` as the tests use.

    The streams are open files. Forks of one `server` share its hash seed.
    """

    def __init__(self, arguments, stdin, stdout, stderr, cwd=None, server=0, env=None):
        self.returncode = None
        self._control, theirs = socket.socketpair()
        requests, _ = _server(server)
        with theirs:
            socket.send_fds(requests, [b"."], [f.fileno() for f in (theirs, stdin, stdout, stderr)])
        request = {"arguments": arguments, "cwd": cwd or Path.cwd(), "env": env or dict(os.environ)}
        self._control.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")

    def poll(self):
        if self.returncode is None:
            answer = select.poll()  # select() refuses descriptors from 1024 on.
            answer.register(self._control, select.POLLIN)
            if answer.poll(0):
                self.wait()
        return self.returncode

    def wait(self):
        if self.returncode is None:
            with self._control:
                code = self._control.recv(16)
            if not code:
                raise RuntimeError("the fork server has died")
            self.returncode = int(code)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(BrokenPipeError):
                self._control.sendall(b"%d\n" % number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
