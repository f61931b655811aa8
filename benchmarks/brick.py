"""The same plasticity as a kernel and in MFront's StandardElastoViscoPlasticity brick.

MFront comes from the conda environment in $MFRONT_ENV.
"""

import math
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import neml2aot

# MFront orders the shears xy, xz, yz.
MANDEL = [0, 1, 2, 5, 4, 3]
# Its order of the components of F, in a flat matrix.
UNSYMMETRIC = [0, 4, 8, 1, 3, 2, 6, 5, 7]


@dataclass(frozen=True)
class Law:
    """A criterion in our words and in MFront's. Its effective stress is `factor` times ours, less
    `offset`."""

    ours: str
    theirs: str
    factor: float = 1.0
    offset: float = 0.0
    hencky: bool = False


def _barlat() -> Law:
    """AA2090-T3, from Barlat and others (2005)."""
    first = "-0.069888 0.936408 0.079143 1.003060 0.524741 1.363180 1.023770 1.069060 0.954322"
    second = "0.981171 0.476741 0.575316 0.866827 1.145010 -0.079294 1.051660 1.147100 1.404620"
    l1, l2 = (", ".join(c.split()[i] for i in (0, 2, 1, 4, 3, 5, 8, 7, 6)) for c in (first, second))
    return Law(
        "type = BarlatYld2004Criterion\nexponent = 8\n"
        f"first_transformation = '{first}'\nsecond_transformation = '{second}'",
        f'"Barlat" {{a: 8, l1: {{{l1}}}, l2: {{{l2}}}}}',
    )


def _mohr_coulomb(ours: str, phi: float, rounding: float, factor: float) -> Law:
    options = f"c: 1, phi: {math.radians(phi)!r}, lodeT: {math.radians(25)!r}, a: {rounding}"
    offset = math.cos(math.radians(phi))
    return Law(f"{ours}\ntransition_angle = 25", f'"MohrCoulomb" {{{options}}}', factor, offset)


LAWS = {
    "hill": Law(
        "type = Hill48Criterion\nF = 0.371\nG = 0.629\nH = 0.452\nL = 1.3\nM = 1.6\nN = 2.1",
        '"Hill" {F: 0.452, G: 0.371, H: 0.629, L: 2.1, M: 1.6, N: 1.3}',
    ),
    "barlat": _barlat(),
    "hencky": Law("type = Mises", '"Mises"', hencky=True),
    "hosford": Law("type = HosfordCriterion\nexponent = 8", '"Hosford" {a: 8}'),
    "mohr_coulomb": _mohr_coulomb(
        "type = MohrCoulombCriterion\nfriction_angle = 20\napex_rounding = 30",
        *(20, 30, math.cos(math.radians(20))),
    ),
    "tresca": _mohr_coulomb("type = TrescaCriterion", 0, 0, 0.5),
}

_E, _NU, _YIELD, _HARDENING = 70e3, 0.3, 280.0, 1500.0


class Ours:
    def __init__(self, law: Law, folder: Path) -> None:
        self.load, self.stress, members = "strain", "stress", "material"
        if law.hencky:
            self.load, self.stress = "deformation_gradient", "cauchy_stress"
            members = "log material true"
        source = folder / "model.i"
        source.write_text(
            f"[Models]\n[material]\ntype = InelasticMaterial\nE = {_E}\nnu = {_NU}\n"
            f"yield_stress = {_YIELD}\n[criterion]\n{law.ours}\n[]\n"
            f"[linear]\nH = {_HARDENING}\n[]\n[]\n"
            "[log]\ntype = HenckyStrain\n[]\n[true]\ntype = HenckyStress\n[]\n"
            f"[model]\ntype = ComposedModel\nmodels = '{members}'\n[]\n[]"
        )
        options = {"emit": "kernel", "derivatives": [f"{self.stress}:{self.load}"]}
        neml2aot.export_model_for_aoti(source, "model", folder / "artifact", **options)
        self.model = neml2aot.aoti.Model(folder / "artifact", threads=1)

    def run(self, path: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """From loads by step and point: the stresses, the last tangents, and the CPU seconds."""
        ports, points = self.model.metadata["inputs"], path.shape[1]
        known = {x["name"].removesuffix("~1"): np.zeros((points, *x["base_shape"])) for x in ports}
        known |= {self.load: path[0]}
        stresses, seconds = [], 0.0
        for step, load in enumerate(path[1:], 1):
            now = {self.load: load, "t": np.full(points, float(step))}
            inputs = {
                x["name"]: now.get(x["name"], known[x["name"].removesuffix("~1")]) for x in ports
            }
            start = time.process_time()
            outputs, blocks = self.model.jacobian(inputs)
            seconds += time.process_time() - start
            known |= now | outputs
            stresses.append(outputs[self.stress].copy())
        return np.array(stresses), blocks[self.stress][self.load].reshape(points, 6, -1), seconds


class Brick:
    def __init__(self, law: Law, folder: Path) -> None:
        is_orthotropic = "Hill" in law.theirs or "Barlat" in law.theirs
        first, modulus = law.factor * _YIELD - law.offset, law.factor**2 * _HARDENING
        (folder / "law.mfront").write_text(
            "@DSL Implicit{disable_runtime_checks : true};\n@Behaviour law;\n"
            "@ModellingHypothesis Tridimensional;\n@Algorithm NewtonRaphson;\n"
            "@Theta 1;\n@Epsilon 1e-12;\n@IterMax 100;\n"
            + "@OrthotropicBehaviour<Pipe>;\n" * is_orthotropic
            + "@StrainMeasure Hencky;\n" * law.hencky
            + "@Brick StandardElastoViscoPlasticity{\n"
            f'stress_potential: "Hooke" {{young_modulus: {_E}, poisson_ratio: {_NU}}},\n'
            f'inelastic_flow: "Plastic" {{criterion: {law.theirs},\n'
            f'isotropic_hardening: "Linear" {{R0: {first!r}, H: {modulus!r}}}}}}};\n'
        )
        prefix = Path(os.environ["MFRONT_ENV"])
        environment = os.environ | {"TFELHOME": str(prefix), "LC_ALL": "C"}
        flags = "-std=c++20 -O3 -march=native -DNDEBUG -DTFEL_NO_RUNTIME_CHECK_BOUNDS -w -Iinclude"
        sources = "src/law.cxx", "src/law-generic.cxx", Path(__file__).with_suffix(".cpp").resolve()
        paths = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"
        libraries = [f"-lTFEL{name}" for name in ("Material", "Math", "Utilities", "Exception")]
        for command in (
            [prefix / "bin" / "mfront", "--interface=generic", "law.mfront"],
            ["g++", *flags.split(), *paths, *sources, "-o", "brick", *libraries],
        ):
            subprocess.run(command, cwd=folder, env=environment, check=True)
        self.program = folder / "brick"

    def run(self, path: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """As `Ours.run`, in our order of components."""
        steps, points = path.shape[:2]
        order = MANDEL if path.ndim == 3 else UNSYMMETRIC
        loads = path.reshape(steps, points, -1)[..., order]
        command = [self.program, *map(str, loads.shape)]
        done = subprocess.run(command, input=loads.tobytes(), stdout=subprocess.PIPE, check=True)
        stress, tangent, (seconds,) = np.split(np.frombuffer(done.stdout), [6 * steps * points, -1])
        stress, tangent = stress.reshape(steps, points, 6), tangent.reshape(points, 6, -1)
        return stress[1:, :, MANDEL], tangent[:, MANDEL][..., np.argsort(order)], seconds


def turning_path(law: Law, points: int, steps: int) -> np.ndarray:
    """Each point is strained to 2% along a direction of its own, which turns as it goes. With
    Hencky strain it is also sheared and spun."""
    random = np.random.default_rng(0)
    shape = (3, 3) if law.hencky else (6,)
    a, b = random.standard_normal((2, points, *shape))
    t = np.linspace(0, 1, steps + 1).reshape(-1, 1, *[1] * len(shape))
    wander = t * (np.cos(2 * t) * a + np.sin(2 * t) * b)
    if law.hencky:
        return np.eye(3) + 0.02 * wander
    wander[..., :3] -= 0.9 * wander[..., :3].mean(-1, keepdims=True)
    return 0.008 * wander
