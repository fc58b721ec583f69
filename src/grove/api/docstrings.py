"""The docstrings of fields, read from source when a schema needs them.

Pydantic can do this too, but at import, which would add a fifth of a second to every command.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise


def field_docstrings(model: type) -> dict[str, str]:
    """By attribute, inherited ones included."""
    own = (each for each in reversed(model.__mro__) if each.__module__.startswith("grove."))
    return {
        name: text
        for each in own
        for name, text in _by_class(each.__module__).get(each.__name__, {}).items()
    }


@cache
def _by_class(module: str) -> dict[str, dict[str, str]]:
    nodes = ast.parse(inspect.getsource(sys.modules[module])).body
    return {node.name: _of_fields(node) for node in nodes if isinstance(node, ast.ClassDef)}


def _of_fields(definition: ast.ClassDef) -> dict[str, str]:
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
