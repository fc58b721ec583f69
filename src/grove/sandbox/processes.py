"""Child processes and a private folder, neither of which outlives this process."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from grove.sandbox import SandboxError, watchdog


@dataclass(frozen=True)
class Process:
    name: str
    popen: subprocess.Popen[bytes]
    log: Path

    def check_running(self) -> None:
        if (code := self.popen.poll()) is not None:
            lines = self.log.read_text(errors="replace").strip().splitlines()
            last_line = f": {lines[-1]}" if lines else ""
            raise SandboxError(f"{self.name} ended with status {code}{last_line}")

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()


class ProcessGroup:
    """Runs processes in a group of their own, so that they do not get the terminal's Ctrl-C."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="grove-sandbox-"))
        self._processes: list[Process] = []
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", watchdog.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,  # Closes when the clean-up is over.
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Nothing here is worth a graceful shutdown: the folder goes too.
        for process in reversed(self._processes):
            process.kill()
        self._watchdog.communicate()

    @property
    def running(self) -> list[Process]:
        return [process for process in self._processes if process.popen.poll() is None]

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> Process:
        """Run a program in the folder, with its output appended to `<name>.log` there."""
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            try:
                popen = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=env,
                    pass_fds=pass_fds,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                raise SandboxError(f"cannot run {command[0]}: {error.strerror}") from error
        self._processes.append(Process(name, popen, log))
        return self._processes[-1]
