"""The operator's processes in one trial: a leader and a standby."""

import asyncio
import json
import os
import signal
from pathlib import Path

from grove.cli import ExitCode
from grove.runtime.election import LEASES
from grove.sandbox.control_plane import private_address
from tests.support.chart import LEASE_NAME
from tests.support.forks import Fork
from tests.support.proxy import kubeconfig_for
from tests.support.waiting import eventually


def fork(arguments, *streams, number):
    """A successor has another hash seed, or a dependence on a set's order would not show."""
    return Fork(arguments, *streams, server=number % 2)


class Replica:
    def __init__(self, folder, number):
        self.number = number
        self.is_killed = False
        self.exit_code = None
        """That which a fault has made it due to end with."""
        self.process = None
        self._stem = folder / f"replica-{number}"
        self._entries, self._read = [], 0

    def __str__(self):
        return f"replica {self.number}"

    def start(self, launch, config, server):
        own = {"bindAddress": private_address()}
        config = config | {"server": config["server"] | {"healthProbes": own, "metrics": own}}
        config_file = self._stem.with_suffix(".json")
        config_file.write_text(json.dumps(config))
        kubeconfig = kubeconfig_for(self._stem.with_suffix(".kubeconfig"), server)
        arguments = ["operator", f"--config={config_file}", f"--kubeconfig={kubeconfig}"]
        with Path(os.devnull).open("rb") as nothing, self._log.open("ab") as output:
            self.process = launch(arguments, nothing, output, output, number=self.number)

    def kill(self):
        self.is_killed, self.exit_code = True, -signal.SIGKILL
        self.process.kill()

    def terminate(self):
        self.exit_code = 0
        self.process.send_signal(signal.SIGTERM)

    def freeze(self):
        self.exit_code = ExitCode.RUNNING
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)

    async def ends(self):
        await eventually(lambda: self.process.poll() is not None)

    def has_said(self, message):
        return any(entry["msg"] == message for entry in self._logged())

    def problems(self):
        found = [f"{self} logged {each}" for each in self._logged() if each["level"] == "error"]
        if (code := self.process.poll()) not in (None, self.exit_code):
            found.append(f"{self} ended with status {code}: {self._logged()[-1:]}")
        return found

    @property
    def _log(self):
        return self._stem.with_suffix(".log")

    def _logged(self):
        """A line that is not JSON is the command's last word, which its exit code tells too."""
        with self._log.open("rb") as log:
            log.seek(self._read)
            *lines, unfinished = log.read().split(b"\n")
            self._read = log.tell() - len(unfinished)
        for line in lines:
            is_json = line.startswith(b"{")
            self._entries.append(json.loads(line) if is_json else {"level": "", "msg": line})
        return self._entries


class Replicas:
    def __init__(self, ns, wire, folder, config, launch):
        self.all = []
        self._ns, self._wire, self._folder = ns, wire, folder
        self._config, self._launch = config, launch

    @property
    def leader(self):
        return next((each for each in self._unharmed() if each.has_said("Started")), None)

    async def have_a_leader(self):
        await eventually(lambda: self.leader is not None)

    async def both(self):
        """The leader and the standby, once both serve. One that has gone is replaced only now."""
        if self.all:
            await self.have_a_leader()
        while len(self._unharmed()) < 2:
            replica = Replica(self._folder, len(self.all))
            replica.start(self._launch, self._config, await self._wire.listen_for(replica))
            self.all.append(replica)

        def serve():
            return all(each.has_said("Serving admission") for each in self._unharmed())

        await eventually(serve)
        await self.have_a_leader()
        (standby,) = set(self._unharmed()) - {self.leader}
        return self.leader, standby

    async def expire_the_lease(self):
        """For a leader that is dead, so that the standby need not wait."""
        await self._ns.patch(LEASES, LEASE_NAME, {"spec": {"holderIdentity": ""}})

    async def kill_all(self):
        for replica in self.all:
            replica.kill()
        await asyncio.gather(*(replica.ends() for replica in self.all))

    def _unharmed(self):
        for replica in (found := [each for each in self.all if each.exit_code is None]):
            if replica.process.poll() is not None:
                raise ReplicaEnded("; ".join(replica.problems()))
        return found


class ReplicaEnded(Exception):
    """No fault gave it a cause to."""
