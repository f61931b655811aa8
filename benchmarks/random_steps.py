"""Random von Mises materials on random paths, each step against bisection.

Every point has constants and units of its own. docs/robustness.md gives the ranges and the results.
"""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import neml2aot

CONSTANTS = (
    "E nu yield_stress voce.Q voce.b X1.C X1.gamma X1.M X1.m X2.C X2.gamma law.K law.n law.A"
)
STATE = ("equivalent_plastic_strain", "plastic_strain", "X1_strain", "X2_strain")
PARTS = {
    "hardening": "yield_stress = 1 [voce] Q = 1 b = 1 []",
    "backs": "[X1] type = Chaboche C = 1 gamma = 1 [] [X2] type = Chaboche C = 1 gamma = 1 []",
    "recovery": "[X1] type = Chaboche C = 1 gamma = 1 M = 1 m = 2 []",
    "norton": "[law] type = Norton K = 1 n = 2 A = 1 []",
    "sinh": "[law] type = HyperbolicSine K = 1 n = 2 A = 1 []",
}
FAMILIES = [
    "hardening-backs",
    "hardening-norton",
    "norton",
    "hardening-backs-norton",
    "hardening-backs-sinh",
    "hardening-recovery",
    "hardening-recovery-norton",
]
# A stress is wrong if it misses by this share of the size of its terms: E (|strain| + |plastic|).
WRONG = 1e-8
STEPS, CHUNK = 10, 20_000
# From Mandel's components to Abaqus's.
ORDER, ROOT2 = [0, 1, 2, 5, 4, 3], 2 ** (np.array([0, 0, 0, 1, 1, 1]) / 2)


def between(rng, low, high, count):
    """Even in the logarithm."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def materials(rng, count):
    """The constants, by name, in a unit of stress from the GPa to the mPa."""

    def draw(low, high):
        return between(rng, low, high, count)

    def power(most):
        n = rng.uniform(1, most, count)
        return np.where(rng.random(count) < 0.3, np.floor(n), n)

    E = draw(1e3, 4e5) * draw(1e-3, 1e9)
    strength = E * draw(1e-4, 1e-2)
    # A tenth have no threshold, which only a rate law allows. Softening takes up to 80% of it.
    threshold = strength * (rng.random(count) > 0.1)
    # X1 recovers at this rate when it is as large as the strength.
    m, rate = power(8), draw(1e-8, 1e2)
    values = [E, rng.uniform(0, 0.49, count), threshold, threshold * rng.uniform(-0.8, 3, count)]
    values += [draw(0.1, 100), E * draw(1e-3, 2), draw(1, 3000)]
    values += [strength * (strength * rate) ** (-1 / m), m, E * draw(1e-4, 0.1), draw(0.1, 300)]
    values += [strength * draw(0.01, 10), power(20), draw(1e-6, 1)]
    return dict(zip(CONSTANTS.split(), values, strict=True)), strength


class Family:
    """One kind of material, compiled with all its constants promoted."""

    def __init__(self, name, folder, **options):
        self.parts, self.folder = name.split("-"), Path(folder, name)
        body = " ".join(PARTS[part] for part in self.parts)
        source = Path(folder, f"{name}.i")
        source.write_text(f"[Models/model] type = InelasticMaterial E = 1 nu = 0.3 {body} []\n")
        eager = neml2aot.load_model(source, "model")
        given = (x.rpartition(".") for x in CONSTANTS.split())
        own = r"\[{}\][^\[]* {} ="
        self.names = ["E", "nu"] + [
            part + dot + key
            for part, dot, key in given
            if re.search(own.format(part, key) if part else f"^{key} =", body)
        ]
        self.law = 1 if "norton" in self.parts else 2 if "sinh" in self.parts else 0
        self.shapes = {name: kind.BASE_SHAPE for name, kind in eager.input_spec.items()}
        neml2aot.export_model_for_aoti(source, "model", self.folder, promoted=self.names, **options)
        self.model = neml2aot.aoti.Model(self.folder)

    def draw(self, rng, count):
        constants, strength = materials(rng, count)
        if not self.law:
            constants["yield_stress"] = strength
        absent = {"X1.M": 1, "X1.m": 1, "law.n": 1, "law.A": 1}
        return {
            name: x if name in self.names else np.full(count, absent.get(name, 0.0))
            for name, x in constants.items()
        }

    def in_a_batch(self, constants, strain, change, dt, state):
        """The outputs, with NaN where a point failed."""
        given = {f"{name}~1": x for name, x in state.items()}
        given |= {"strain": strain + change, "t~1": dt, "t": 2 * dt}
        inputs = {name: given.get(name, np.zeros(shape)) for name, shape in self.shapes.items()}
        try:
            return self.model.forward(inputs, {name: constants[name] for name in self.names})
        except neml2aot.ConvergenceError as error:
            return error.outputs

    def through_the_umat(self, helper, constants, strain, change, dt, state):
        """The stress, with NaN where the UMAT asked for a shorter increment."""
        deck, count = (self.folder / "umat/material.inp").read_text(), len(dt)
        props = np.stack([constants[x] for x in re.findall(r"PROPS\(\d+\): '(.*)'", deck)], -1)
        statev = np.zeros((count, int(re.search(r"\*DEPVAR\n(\d+)", deck)[1])))
        for first, name in re.findall(r"STATEV\((\d+)[:\d]*\): '(.*)'", deck):
            if name in state:
                x = state[name][:, None] if name == STATE[0] else (state[name] / ROOT2)[:, ORDER]
                statev[:, int(first) - 1 :][:, : x.shape[1]] = x
        stress, pnewdt = np.zeros((count, 6)), np.full(count, 1e36)
        by_point = {0: stress, 1: statev, 10: (strain * ROOT2)[:, ORDER]}
        by_point |= {11: (change * ROOT2)[:, ORDER], 12: np.stack([dt, dt], -1), 13: dt}
        by_point |= {23: props, 27: pnewdt}
        shared = {18: np.full(80, 32, np.uint8)} | dict.fromkeys([26, 29, 30], np.eye(3))
        integers = {19: 3, 20: 3, 21: 6, 22: statev.shape[1], 24: props.shape[1]}
        shared |= {
            k: np.int32([x]) for k, x in (dict.fromkeys(range(31, 37), 1) | integers).items()
        }
        arguments = [(by_point | shared).get(k, np.zeros(36)) for k in range(37)]
        arguments = list(map(np.ascontiguousarray, arguments))
        strides = np.int64([x[0].nbytes * (k in by_point) for k, x in enumerate(arguments)])
        first = np.uint64([x.ctypes.data for x in arguments])
        umat = ctypes.CDLL(self.folder / "umat/libumat.so").umat_
        helper.each_point(ctypes.c_int64(count), umat, first.ctypes, strides.ctypes)
        return np.where(pnewdt[:, None] < 1, np.nan, stress[:, ORDER] * ROOT2)

    def by_bisection(self, helper, constants, strain, change, dt, state):
        stress, table = np.empty_like(strain), np.stack(list(constants.values()), -1)
        arrays = table, strain + change, dt, np.column_stack(list(state.values())), stress
        numbers = map(ctypes.c_int64, (len(dt), self.law, "recovery" in self.parts))
        helper.bisection(*numbers, *(x.ctypes for x in arrays))
        return stress


def build_helper(folder):
    library, source = Path(folder, "helper.so"), Path(__file__).with_suffix(".cpp")
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["g++", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(library)


def errors(family, helper, count, seed):
    """For each route, the error of every step of so many paths. It is NaN where the step failed."""
    rng, found = np.random.default_rng(seed), {}
    constants, strain, way = family.draw(rng, count), np.zeros((count, 6)), np.zeros((count, 6))
    state = {name: np.zeros((count, 6) if i else count) for i, name in enumerate(STATE)}
    for step in range(STEPS):
        # It turns, goes on or reverses.
        choice = rng.choice([0, 1, -1], (count, 1)) * (step > 0)
        way = np.where(choice, choice * way, rng.normal(size=(count, 6)))
        size = between(rng, 1e-6, 0.2, count) / np.linalg.norm(way, axis=1)
        given = constants, strain, way * size[:, None], between(rng, 1e-6, 1e9, count), state
        outputs, right = family.in_a_batch(*given), family.by_bisection(helper, *given)
        stresses = {"batch": outputs["stress"]}
        if (family.folder / "umat").is_dir():
            stresses["umat"] = family.through_the_umat(helper, *given)
        strain = strain + given[2]
        terms = constants["E"] * sum(np.linalg.norm(x, axis=1) for x in (strain, state[STATE[1]]))
        for route, stress in stresses.items():
            found.setdefault(route, []).append(np.linalg.norm(stress - right, axis=1) / terms)
        state = {
            name: np.where(np.isnan(new := outputs.get(name, old)), old, new)
            for name, old in state.items()
        }
    return {route: np.concatenate(x) for route, x in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=FAMILIES, help=", ".join(FAMILIES))
    parser.add_argument("--steps", type=float, default=1e7, help="in all")
    parser.add_argument("--emit", choices=["kernel", "pt2"], default="kernel")
    parser.add_argument("-O", dest="level", type=int, default=2)
    parser.add_argument("--no-umat", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    options = {"emit": args.emit, "opt_level": args.level}
    options["umat"] = args.emit == "kernel" and not args.no_umat
    paths, totals = int(np.ceil(args.steps / len(args.families) / STEPS)), {}
    print(f"{'material':28}{'route':6}{'steps':>9}  failed  wrong  largest error  seconds")
    with tempfile.TemporaryDirectory() as folder:
        helper = build_helper(folder)
        for name in args.families:
            family, start = Family(name, folder, **options), time.perf_counter()
            counts = [min(CHUNK, paths - first) for first in range(0, paths, CHUNK)]
            runs = [errors(family, helper, x, (args.seed, i)) for i, x in enumerate(counts)]
            for route in runs[0]:
                error = np.concatenate([run[route] for run in runs])
                row = np.array([len(error), np.isnan(error).sum(), (error > WRONG).sum()])
                totals[route] = totals.get(route, 0) + row
                print(
                    f"{name:28}{route:6}{row[0]:9}{row[1]:8}{row[2]:7}{np.nanmax(error):15.1e}"
                    f"{time.perf_counter() - start:9.0f}",
                    flush=True,
                )
    for route, (steps, failed, wrong) in totals.items():
        print(f"{'all':28}{route:6}{steps:9}{failed:8}{wrong:7}")
    sys.exit(any(wrong or failed > 1e-5 * steps for steps, failed, wrong in totals.values()))


if __name__ == "__main__":
    main()
