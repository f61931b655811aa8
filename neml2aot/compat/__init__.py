"""NEML2's interfaces on this engine, for programs that were written against NEML2.

`install()` makes `import neml2` give its Python interface. `prefix` is the folder for a C++ host's
NEML2_DIR. Nothing else in the package imports this one.
"""

from neml2aot.compat.importer import install
from neml2aot.prefix import cmake_prefix_path as prefix

__all__ = ["install", "prefix"]
