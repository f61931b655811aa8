"""Answers `import neml2`, and the modules under it, from the table in `names.py`."""

from __future__ import annotations

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from neml2aot.compat.names import advice, offered, submodules
from neml2aot.errors import InputError


class _Module(ModuleType):
    """Fetches each name when it is first asked for, so that pyzag and orix stay optional."""

    def __getattr__(self, name: str) -> Any:
        names = offered(self.__name__)
        if name == "__all__":
            return [key for key in names if not key.startswith("_")]
        if name in names:
            source = names[name]
            vars(self)[name] = pkgutil.resolve_name(source) if isinstance(source, str) else source()
            return vars(self)[name]
        if name in submodules(self.__name__):
            return pkgutil.resolve_name(f"{self.__name__}.{name}:")
        raise AttributeError(advice(self.__name__, name))

    def __setattr__(self, name: str, value: Any) -> None:
        # NEML2 keeps a class in a module of the same name, and the package gives the class.
        if not (isinstance(value, _Module) and name in offered(self.__name__)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*offered(self.__name__), *submodules(self.__name__)})


class _Importer:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.partition(".")[0] != "neml2":
            return None
        parent, _dot, last = name.rpartition(".")
        if parent and last not in submodules(parent):
            # `from neml2 import X` ends here too. An AttributeError's message would be dropped.
            raise ModuleNotFoundError(advice(parent, last))
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name, "NEML2's interface, on neml2aot. See docs/from-neml2.md.")

    def exec_module(self, module: ModuleType) -> None:
        pass


_IMPORTER: Any = _Importer()


def install() -> None:
    """From now on, `import neml2` in this process gives NEML2's interface on this engine.

    It comes before an installed NEML2. The names of `neml2aot` itself behave as they did.
    """
    if not isinstance(sys.modules.get("neml2", _Module("neml2")), _Module):
        raise InputError("NEML2 itself is already imported. Call install() before `import neml2`.")
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
