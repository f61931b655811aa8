"""Microseconds for a point through each solver's interface, beside MFront reduced by hand.

The laws, the loads and MFront's side are those of ../shared/bench/hosts. All but the VUMAT give the
tangent. It fails if our generic interface is slower than MFront's, or a sheet costs two solids.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import neml2aot

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[1] / "shared"
# The kind that interfaces.cpp knows, the library and its routine.
ROUTES = {
    "generic": ("generic", "mgis/libBehaviour.so", "Ours_Tridimensional"),
    "UMAT": ("umat", "umat/libumat.so", "umat_"),
    "plane stress": ("sheet", "umat/libumat.so", "umat_"),
    "VUMAT": ("vumat", "vumat/libvumat.so", "vumat_"),
}


def mfront_library(env: Path, law: str) -> Path:
    """It is built once, and kept in the environment."""
    library = env / f"behaviours/{law}_tuned.so"
    if not library.exists():
        line = [SHARED / "bench/mfront/run", env, library.stem]
        keep = os.environ | {"KEEP": str(library.parent)}
        subprocess.run(line, env=keep, check=True, capture_output=True)
    return library


def measure(env: Path, law: str, work: Path, rounds: int) -> list[list[float]]:
    source = work / f"{law}.i"
    source.write_text("nbatch = 2\n" + (SHARED / f"cases/benchmark/{law}/model.i").read_text())
    hosts = ["--umat", "--vumat", "--mgis", "--material-name=Ours", f"--output-dir={work / law}"]
    line = [sys.executable, "-m", "neml2aot", "compile", source, "--driver=driver", "--emit=kernel"]
    subprocess.run([*line, *hosts, "-q"], check=True, stdout=subprocess.DEVNULL)
    folder = next((work / law).glob("*/umat")).parent
    line = [work / "interfaces", str(rounds)]
    line += ["generic", mfront_library(env, law), f"{law}_tuned_Tridimensional"]
    line += [x for kind, file, routine in ROUTES.values() for x in (kind, folder / file, routine)]
    rows = subprocess.check_output(line, text=True).splitlines()
    return [[float(word) for word in row.split()] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", type=Path, help="a conda environment that has MFront")
    parser.add_argument("laws", nargs="*", default=["isoharden", "chaboche2", "chaboche6"])
    parser.add_argument("--rounds", type=int, default=9)
    args, falls_short = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        line = ["g++", "-O2", HERE / "interfaces.cpp", f"-I{neml2aot.cmake_prefix_path}/include"]
        subprocess.run([*line, "-ldl", "-o", work / "interfaces"], check=True)
        print("| law | load | MFront |", " | ".join(ROUTES), "|\n" + "|---" * 7 + "|")
        for law in args.laws:
            rows = measure(args.env.resolve(), law, work, args.rounds)
            for load, row in zip(("elastic", "tenth", "plastic"), rows, strict=True):
                print(f"| {law} | {load} |", " | ".join(f"{us:.3f}" for us in row), "|", flush=True)
                mfront, generic, solid, sheet, _ = row
                falls_short |= generic > mfront or sheet > 2 * solid
    sys.exit(falls_short)


if __name__ == "__main__":
    main()
