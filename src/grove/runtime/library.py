"""The parts of kubernetes-asyncio that Grove uses, imported without the rest.

Its packages import a generated client of 900 modules, which takes half a second and 40 MiB. So they
are stood in for while a part loads. A later import gets the real ones.
"""

import atexit
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

_ROOT = "kubernetes_asyncio"
_CLIENT, _CONFIG, _MODELS = f"{_ROOT}.client", f"{_ROOT}.config", f"{_ROOT}.client.models"


@contextmanager
def _without_its_client() -> Iterator[None]:
    if _ROOT in sys.modules:
        yield
        return
    try:
        for name in (_ROOT, _CLIENT, _MODELS):
            if spec := find_spec(name):
                sys.modules[name] = module_from_spec(spec)
        configuration = import_module(f"{_CLIENT}.configuration").Configuration
        # Only `new_client_from_config` makes an ApiClient, and Grove has a client of its own.
        vars(sys.modules[_CLIENT]).update(Configuration=configuration, ApiClient=None)
        yield
    finally:
        for name in [each for each in sys.modules if each.partition(".")[0] == _ROOT]:
            del sys.modules[name]


@contextmanager
def generated_models() -> Iterator[Callable[[str], Any]]:
    """Yields a function that gives the class of a name such as V1PodSpec."""
    with _without_its_client():
        modules = pkgutil.iter_modules(import_module(_MODELS).__path__)
        homes = {each.name.replace("_", ""): f"{_MODELS}.{each.name}" for each in modules}
        yield lambda name: getattr(import_module(homes[name.lower()]), name)


def _import_config() -> ModuleType:
    # Another release of the library may need more of its client.
    with suppress(ImportError, AttributeError), _without_its_client():
        return import_module(_CONFIG)
    return import_module(_CONFIG)


def _copy_to_file(source: Any, content: str | bytes) -> str:
    """The library's own never closes the file, so each reload would leak descriptors."""
    with tempfile.NamedTemporaryFile(dir=source._temp_file_path, delete=False) as file:
        kube_config._temp_files[file.name] = file.name
        file.write(content.encode() if isinstance(content, str) else content)
    return file.name


_config = _import_config()

kube_config = _config.kube_config
kube_config.FileOrData._create_temp_file_with_content = _copy_to_file
atexit.register(kube_config._cleanup_temp_files)  # The replaced method did this, at each reload.
Configuration = kube_config.Configuration
ConfigException = _config.ConfigException
InClusterConfigLoader = _config.incluster_config.InClusterConfigLoader
