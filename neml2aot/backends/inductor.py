"""Makes AOT-Inductor's C++ build cheaper, and its packages reproducible.

Two thirds of a small graph's time goes into the same C interface and the same std::regex. Both are
compiled once and linked in. A wrapper of any other form is compiled as Inductor wrote it.
"""

from __future__ import annotations

import contextlib
import shlex
import zipfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import filelock
from torch._inductor import cpp_builder
from torch._inductor.runtime.cache_dir_utils import cache_dir

from neml2aot.backends.files import digest

_INTERFACE_START = "// Definition of AOTI runtime interface functions\n"
_INTERFACE_END = '} // extern "C"\n'
_REGEX = """
#if defined(__GLIBCXX__) && defined(_GLIBCXX_REGEX)
{} template class std::__detail::_Compiler<std::regex_traits<char>>;
#endif
"""


@contextlib.contextmanager
def shared_interface() -> Iterator[None]:
    run, objects = cpp_builder.run_compile_cmd, list[str]()

    def split(words: list[str], source: Path, cwd: str) -> None:
        includes, _, rest = source.read_text().partition(_INTERFACE_START)
        interface, found, model = rest.partition(_INTERFACE_END)
        if not found:
            return
        text = includes + interface + found + _REGEX.format("")
        flags = [word for word in words[1 : words.index("-o")] if word != str(source)]
        common = Path(cache_dir()) / f"interface-{digest(text, words[0], flags)}.o"
        with filelock.FileLock(common.with_suffix(".lock")):
            if not common.exists():
                code, partial = common.with_suffix(".cpp"), common.with_suffix(".partial")
                code.write_text(text)
                run(shlex.join([words[0], "-c", *flags, str(code), "-o", str(partial)]), cwd)
                partial.replace(common)
        own = source.with_name("model.cpp")
        own.write_text(includes + _REGEX.format("extern") + model)
        words[words.index(str(source))] = str(own)
        objects.append(str(common))

    def adjusted(command: str, cwd: str) -> None:
        words = shlex.split(command)
        if "-shared" in words and any(word.endswith(".wrapper.o") for word in words):
            words[1:1] = ["-s", *objects]
        elif "-c" in words:
            words.insert(1, f"-fmacro-prefix-map={cache_dir()}=inductor")
            for word in [word for word in words if word.endswith(".wrapper.cpp")]:
                split(words, Path(word), cwd)
        run(shlex.join(words), cwd)

    with mock.patch.object(cpp_builder, "run_compile_cmd", adjusted):
        yield


def repack(package: Path, slim: Path) -> None:
    """Leave out what the loader does not read, and whose text or name depends on our folders."""
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(slim, "w") as new:
        for name in sorted(old.namelist()):
            if not name.endswith((".cpp", "serialization_id", ".kernel_metadata.json")):
                new.writestr(zipfile.ZipInfo(name), old.read(name), zipfile.ZIP_DEFLATED)
