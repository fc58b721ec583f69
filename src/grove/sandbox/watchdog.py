"""Ends the sandbox when its owner ends, even by `kill -9`. Run as a script, by `processes`.

It leads the process group of all the sandbox's programs. Its standard input is a pipe whose other
end only the owner holds, so the end of input means that the owner is done or dead.
"""

import os
import shutil
import signal
import sys

if __name__ == "__main__":
    sys.stdin.read()
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)
