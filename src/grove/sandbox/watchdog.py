"""Ends the sandbox when its owner ends, even by `kill -9`. Run as a script, by `processes`.

It leads the process group of all the sandbox's programs. Its standard input is a pipe whose other
end only the owner holds, so the end of input means that the owner is done or dead.
"""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)  # A supervisor may signal every process at once.
    sys.stdin.read()
    group = os.getpid()
    if os.fork() == 0:
        # Only a child can leave the group, to remove the folder once nothing writes to it.
        os.setsid()
        os.killpg(group, signal.SIGKILL)
        for _ in range(50):
            shutil.rmtree(sys.argv[1], ignore_errors=True)
            if not Path(sys.argv[1]).exists():
                break
            time.sleep(0.1)
    else:
        os.wait()
