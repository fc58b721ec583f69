import json

import pytest

from tests.support.waiting import eventually


class Operator:
    """The one operator process of the sandbox, which a test may replace."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._log_start = 0
        self.process = None
        self.standard = False

    def launch(self, **options):
        self.kill()
        log = self._sandbox.folder / "operator.log"
        self._log_start = log.stat().st_size if log.exists() else 0
        self.process = self._sandbox.start_operator(**options)
        self.standard = not options

    async def start(self, **options):
        self.launch(**options)
        await self.says("Started")

    def kill(self):
        if self.process is not None:
            self.process.kill()
        self.standard = False

    def log(self):
        *lines, _unfinished = self.process.log.read_bytes()[self._log_start :].split(b"\n")
        return [json.loads(line) for line in lines]

    async def says(self, message):
        def check():
            self.process.check_running()
            return any(message in entry["msg"] for entry in self.log())

        await eventually(check)


@pytest.fixture(scope="session")
def _operator(sandbox):
    operator = Operator(sandbox)
    yield operator
    operator.kill()


@pytest.fixture
async def operator(_operator):
    if not _operator.standard or _operator.process.popen.poll() is not None:
        await _operator.start()
    seen = len(_operator.log())
    process = _operator.process
    yield _operator
    entries = _operator.log()[seen if _operator.process is process else 0 :]
    assert [entry for entry in entries if entry["level"] == "error"] == []
