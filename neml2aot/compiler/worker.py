"""The process behind `build.Worker`: a line of JSON in for each file, and one out."""

from __future__ import annotations

import json
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path

from neml2aot.backends.files import BuildFile
from neml2aot.backends.processes import Children
from neml2aot.compiler.driver import export
from neml2aot.compiler.load import load
from neml2aot.compiler.options import Options
from neml2aot.compiler.run import Run
from neml2aot.compiler.source import read
from neml2aot.compiler.targets import Task
from neml2aot.errors import BuildError

# Characters of an error's message. The log has it all.
_QUOTED = 600


def _graphs(options: Options) -> dict[str, BuildFile]:
    """Only .pt2 graphs come to a worker."""
    loaded, run = load(options, read(options)), Run()
    program, files = export(loaded, options, run), []
    for target in options.targets:
        if "pt2" in target.engines:
            (build,) = target.builder(Task(target.name, program, loaded, options, run))
            files += build.files
    return {file.path: file for file in files}


def _listen(requests: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    # The parent is gone, however it ended. Take our compilers with us.
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a user's code prints goes to the log
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    options = pickle.loads(Path(sys.argv[1]).read_bytes())
    files: dict[str, BuildFile] = {}
    while True:
        path, recipe, folder = json.loads(requests.get())
        try:
            files = files or _graphs(options)
            if path not in files or files[path].recipe != recipe:
                raise BuildError("the model came out differently when it was loaded again")
            reply = [str(files[path].make(Path(folder), Children())), None]
        except Exception as error:
            traceback.print_exc()
            reply = [None, f"{type(error).__name__}: {str(error).strip()[:_QUOTED]}"]
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
