"""The operator with read-your-writes broken on purpose, to show that the trials can fail."""

import subprocess
import sys

from grove.cli.main import main
from grove.runtime.store import Store


def launch(arguments, stdin, stdout, stderr, number):
    command = [sys.executable, "-P", __file__, *arguments]
    return subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)


if __name__ == "__main__":
    Store.remember = Store.forget = lambda *_: None
    main()
