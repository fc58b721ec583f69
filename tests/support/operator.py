import json

from grove.runtime.api import Api
from grove.runtime.errors import ApiError
from grove.runtime.objects import Key
from grove.webhooks.configurations import MUTATING, VALIDATING
from grove.webhooks.registration import is_in_effect
from tests.support.waiting import eventually


class Operator:
    """The one operator process of the sandbox, which a test may replace."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._log_start = 0
        self.process = None
        self.options = None

    def launch(self, **options):
        """`config` is an OperatorConfiguration's content."""
        self.kill()
        log = self._sandbox.folder / "operator.log"
        self._log_start = log.stat().st_size if log.exists() else 0
        config = self._sandbox.folder / "test-config.json"
        config.write_text(json.dumps(options.get("config", {})))
        self.process = self._sandbox.start_operator(**options | {"config": config})
        self.options = options

    async def start(self, **options):
        if not options.get("webhooks"):
            self.kill()
            await self.unregister()
        self.launch(**options)
        await self.says("Serving admission" if options.get("webhooks") else "Started")

    async def unregister(self):
        """Remove the webhooks that a killed operator left, and wait for the server to notice."""
        client = self._sandbox.client
        for api in (Api(client, kind, dict) for kind in (MUTATING, VALIDATING)):
            for each in (await api.list()).items:
                await api.delete(Key("", each["metadata"]["name"]), uid=each["metadata"]["uid"])

        async def unhooked():
            try:
                return not await is_in_effect(client)
            except ApiError:
                return False

        await eventually(unhooked)

    def kill(self):
        if self.process is not None:
            self.process.kill()
        self.options = None

    def log(self):
        *lines, _unfinished = self.process.log.read_bytes()[self._log_start :].split(b"\n")
        return [json.loads(line) for line in lines]

    async def says(self, message):
        def check():
            self.process.check_running()
            return any(message in entry["msg"] for entry in self.log())

        await eventually(check)
