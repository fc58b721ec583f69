"""Imports Grove once, and runs the `grove` command in a fork for each request. See `forks`."""

import gc
import importlib
import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress

from grove.api.core import Builtin, Pod
from grove.api.crds import DEFINITIONS
from grove.cli.main import main
from grove.runtime.codec import ObjectEvent, Page

_COMMANDS = (
    "diff explain logs.command operator render rollout rollout_edits sandbox status validate"
)


def next_command(requests):
    """Returns only in a new process, with the request that it is to carry out."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return supervised(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def supervised(control, *streams):
    """Forks again, since only a parent can learn how the command ended."""
    with socket.socket(fileno=control) as caller, caller.makefile("rb") as orders:
        request = json.loads(orders.readline())
        if pid := os.fork():
            threading.Thread(target=pass_signals_on, args=(orders, pid), daemon=True).start()
            try:
                caller.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return request


def pass_signals_on(orders, pid):
    with suppress(ProcessLookupError):
        try:
            for line in orders:
                os.kill(pid, int(line))
        finally:
            os.kill(pid, signal.SIGKILL)  # The test is gone.


if __name__ == "__main__":
    for command in _COMMANDS.split():
        importlib.import_module(f"grove.cli.{command}")
    # Each operator would spend most of its start on these. Pydantic caches a class that is held.
    models = Pod, Builtin, *(crd.model for crd in DEFINITIONS)
    held = [crd.fields for crd in DEFINITIONS], [(Page[m], ObjectEvent[m]) for m in models]
    gc.freeze()  # A collection in a fork would copy every page.
    request = next_command(socket.socket(fileno=int(sys.argv[1])))
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    # The server's own object remembers that it could seek, which a pipe or a terminal cannot.
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.argv[1:] = request["arguments"]
    main()
