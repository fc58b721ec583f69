"""The part of kubernetes-asyncio that reads credentials, imported without the rest.

Its packages import a generated client of 900 modules, which would slow every command down. So
they are stood in for while that part loads. A later import gets the real ones.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType

_ROOT = "kubernetes_asyncio"
_CLIENT, _CONFIG = f"{_ROOT}.client", f"{_ROOT}.config"


def _import_alone() -> ModuleType | None:
    """None if this release of the library needs more of its client."""
    try:
        for name in (_ROOT, _CLIENT):
            if spec := find_spec(name):
                sys.modules[name] = module_from_spec(spec)
        configuration = import_module(f"{_CLIENT}.configuration").Configuration
        # Only `new_client_from_config` makes an ApiClient, and Grove has a client of its own.
        vars(sys.modules[_CLIENT]).update(Configuration=configuration, ApiClient=None)
        return import_module(_CONFIG)
    except (ImportError, AttributeError):
        return None
    finally:
        for name in [each for each in sys.modules if each.partition(".")[0] == _ROOT]:
            del sys.modules[name]


_config = (_ROOT not in sys.modules and _import_alone()) or import_module(_CONFIG)

kube_config = _config.kube_config
Configuration = kube_config.Configuration
ConfigException = _config.ConfigException
InClusterConfigLoader = _config.incluster_config.InClusterConfigLoader
