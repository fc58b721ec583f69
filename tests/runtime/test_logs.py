"""What the libraries' loggers may write."""

import subprocess
import sys

import pytest

CLOSED = "unable to perform operation on <TCPTransport closed=True>; the handler is closed"
REPORT = """
import sys, uvloop
from grove.runtime import logs

logs.configure("info", "json")
context = {"message": sys.argv[1], "exception": RuntimeError(sys.argv[2])}
uvloop.new_event_loop().call_exception_handler(context)
"""


@pytest.mark.parametrize(
    ("message", "cause", "is_logged"),
    [
        ("Fatal error on SSL protocol", CLOSED, False),
        ("Fatal error on SSL protocol", "something else", True),
        ("Exception in callback", CLOSED, True),
    ],
)
def test_a_peer_that_hangs_up_on_tls_is_no_error(message, cause, is_logged):
    command = [sys.executable, "-c", REPORT, message, cause]

    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert (cause in log) == is_logged
