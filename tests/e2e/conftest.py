import pytest

from grove.api import kinds
from tests.support import attached
from tests.support.audit import Audit
from tests.support.operator import Operator
from tests.support.placing import vacate
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _the_charts_rights_suffice(sandbox):
    audit = sandbox.control_plane and Audit(sandbox)
    yield
    if audit:
        assert audit.new_denials() == []


@pytest.fixture(scope="package")
async def _operator(sandbox):
    operator = Operator(sandbox)
    yield operator
    if operator.process:
        operator.kill()
        await operator.unregister()


@pytest.fixture
async def operator(_operator, request):
    if attached.KUBECONFIG:  # It has its own.
        yield None
        return
    marker = request.node.get_closest_marker("operator")
    options = marker.kwargs if marker else {}
    if _operator.options != options or _operator.process.popen.poll() is not None:
        await _operator.start(**options)
    seen = len(_operator.log())
    process = _operator.process
    yield _operator
    entries = _operator.log()[seen if _operator.process is process else 0 :]
    assert [entry for entry in entries if entry["level"] == "error"] == []


@pytest.fixture
async def _free_nodes(ns):
    async def no_gpu_is_taken():
        return "nvidia.com/gpu" not in str((await ns.api(kinds.POD).list()).items)

    await eventually(no_gpu_is_taken)
    yield
    await vacate(ns)
