import asyncio
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from grove.runtime.dead_man import EXIT_CODE
from tests.support.waiting import eventually

# Frozen in C, with no Python between there and the write: as in the event loop's own sending.
PROGRAM = """
import operator, os, signal, sys, threading, time
from grove.runtime.dead_man import DeadMansSwitch, clock

for _ in range(4):
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
switch = DeadMansSwitch()
switch.set(clock() + 1)
if sys.argv[1] == "off":
    switch.set(None)
    time.sleep(1.1)
list(map(operator.call, [os.kill, os.write], [os.getpid(), 1], [signal.SIGSTOP, b"written"]))
"""


def is_due(process):
    pending = re.search(r"SigPnd:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(pending, 16) == 1 << (signal.SIGALRM - 1)


@pytest.mark.parametrize(("state", "outcome"), [("on", (EXIT_CODE, b"")), ("off", (0, b"written"))])
async def test_a_process_that_wakes_after_its_deadline_runs_no_further(state, outcome):
    command = sys.executable, "-c", PROGRAM, state
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    await eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    await eventually(lambda: is_due(process) == (state == "on"))

    process.send_signal(signal.SIGCONT)

    output, _ = await process.communicate()
    assert (process.returncode, output) == outcome
