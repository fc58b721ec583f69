import pytest

from tests.support.operator import Operator


@pytest.fixture(scope="package")
async def _operator(sandbox):
    operator = Operator(sandbox)
    yield operator
    operator.kill()
    await operator.unregister()


@pytest.fixture
async def operator(_operator, request):
    marker = request.node.get_closest_marker("operator")
    options = marker.kwargs if marker else {}
    if _operator.options != options or _operator.process.popen.poll() is not None:
        await _operator.start(**options)
    seen = len(_operator.log())
    process = _operator.process
    yield _operator
    entries = _operator.log()[seen if _operator.process is process else 0 :]
    assert [entry for entry in entries if entry["level"] == "error"] == []
