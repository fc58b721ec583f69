import pytest

from grove.sandbox.real_schedulers import SCHEDULERS


@pytest.fixture(autouse=True)
def _only_stand_ins(monkeypatch):
    """tests/schedulers has the tests of `grove sandbox` with the real schedulers."""
    for scheduler in SCHEDULERS.values():
        monkeypatch.delenv(scheduler.variable, raising=False)
