"""Imports a user's method from text that has already been read, into a package of its own.

What runs is then exactly what was hashed, whatever happens to the files. Workers need none of the files, and two
versions of a method can be in one process.
"""

import builtins
import importlib
import linecache
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from distcl.plugins.method_code import SourceFiles


def import_privately(files: SourceFiles) -> ModuleType:
    """Returns the entry's module."""
    package = f"distcl_method_{files.exact_digest}"
    if package not in sys.modules:
        sys.meta_path.insert(0, _Importer(package, files))
    entry = files.entry.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return importlib.import_module(f"{package}.{entry}")


class _Importer(MetaPathFinder, Loader):
    def __init__(self, package: str, files: SourceFiles) -> None:
        self.package, self.files = package, files
        self.local_names = {name.partition("/")[0].removesuffix(".py") for name in files.sources}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *parts = name.split(".")
        if package != self.package:
            return None
        stem = "/".join(parts)
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in self.files.sources:
                spec = ModuleSpec(name, self, origin=self.files.paths[file], loader_state=file)
                spec.has_location = True  # gives the module its real __file__, for the data files beside it
                if file.endswith("/__init__.py"):
                    spec.submodule_search_locations = [os.path.dirname(self.files.paths[file])]
                return spec
        is_folder = not parts or any(file.startswith(f"{stem}/") for file in self.files.sources)
        return ModuleSpec(name, self, is_package=True) if is_folder else None

    def exec_module(self, module: ModuleType) -> None:
        file = module.__spec__ and module.__spec__.loader_state
        if not file:
            return
        source, path = self.files.sources[file], self.files.paths[file]
        # Tracebacks and pydantic's reading of docstrings look the source up by its path.
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(source, path, "exec"), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """What the method's import statements call. It sends those of local modules to this package."""
        top = name.partition(".")[0]
        if level or top not in self.local_names:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]
