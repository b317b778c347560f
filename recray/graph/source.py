"""A fingerprint of a user's own model, so that an edit to its code trains it again."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

FRAMEWORKS = ("recray", "torch", "builtins", "abc", "typing")  # whose base classes are not the user's


def source_digest(model: type) -> str:
    """A digest of the modules that define `model` and its bases, and of the user's modules that those import.

    An imported module is the user's if it is in the package of one of those classes, or is no installed library.
    """
    modules = [sys.modules[base.__module__] for base in model.__mro__ if base.__module__ in sys.modules]
    waiting = [module for module in modules if _package(module) not in FRAMEWORKS]
    own_packages = {_package(module) for module in waiting}
    sources: dict[str, bytes] = {}
    while waiting:
        module = waiting.pop()
        file = _source_file(module)
        if file is None or module.__name__ in sources:
            continue
        sources[module.__name__] = file.read_bytes()
        for imported in _imported(module, sources[module.__name__]):
            if _package(imported) in own_packages or not _is_library(imported):
                waiting.append(imported)
    return hashlib.sha256(b"\0".join(sources[name] for name in sorted(sources))).hexdigest()


def _package(module: ModuleType) -> str:
    return module.__name__.partition(".")[0]


def _source_file(module: ModuleType) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file if file.suffix == ".py" and file.is_file() else None


def _is_library(module: ModuleType) -> bool:
    file = _source_file(module)
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return file is None or _package(module) in FRAMEWORKS or any(map(file.is_relative_to, folders))


def _imported(module: ModuleType, source: bytes) -> Iterator[ModuleType]:
    """The modules that the top level of `source` imports."""
    for statement in ast.parse(source).body:
        names = []
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            written = "." * statement.level + (statement.module or "")
            parent = importlib.util.resolve_name(written, module.__package__)
            names = [parent, *(f"{parent}.{alias.name}" for alias in statement.names)]
        yield from (sys.modules[name] for name in names if name in sys.modules)
