"""OpenGeoSys pulls a plate with a hole, with our libraries and with MFront's."""

import os
import string
import xml.etree.ElementTree as ET

import numpy as np
import plate
from libraries import HERE, both, difference, environment, main, properties, run, with_mfront

OUTPUTS = 20
# The law, whether the plate is a body of revolution, the process, the count of steps, and the
# top's motion at step t. Each step starts from the elastic tangent, so it must be short.
JOBS = {
    "J2, plane strain": ("J2", False, "SMALL_DEFORMATION", 20, "0.04 * sin(t / 8)"),
    "Chaboche, axisymmetric": ("Chaboche", True, "SMALL_DEFORMATION", 20, "0.04 * sin(t / 5)"),
    "Hencky, plane strain": ("Hencky", False, "LARGE_DEFORMATION", 400, "0.0025 * t"),
}


def write_mesh(folder):
    points, cells = plate.mesh()

    def array(name, kind, values):
        numbers, width = " ".join(map(str, values.flat)), 3 if name == "Points" else 1
        return f'<DataArray Name="{name}" type="{kind}" NumberOfComponents="{width}" format="ascii">{numbers}</DataArray>'  # noqa: E501

    (folder / "plate.vtu").write_text(f"""<VTKFile type="UnstructuredGrid" version="0.1">
<UnstructuredGrid><Piece NumberOfPoints="{len(points)}" NumberOfCells="{len(cells)}">
<Points>{array("Points", "Float64", np.pad(points, [(0, 0), (0, 1)]))}</Points>
<Cells>{array("connectivity", "Int64", cells)}
{array("offsets", "Int64", 4 * np.arange(1, len(cells) + 1))}
{array("types", "UInt8", np.full(len(cells), 9))}</Cells>
</Piece></UnstructuredGrid></VTKFile>""")
    (folder / "plate.gml").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<OpenGeoSysGLI><name>plate</name><points>
<point id="0" x="{plate.WIDTH}" y="0" z="0"/><point id="1" x="0" y="0" z="0"/>
<point id="2" x="0" y="{plate.WIDTH}" z="0"/>
<point id="3" x="{plate.WIDTH}" y="{plate.WIDTH}" z="0"/>
</points><polylines>
<polyline id="0" name="bottom"><pnt>0</pnt><pnt>1</pnt></polyline>
<polyline id="1" name="left"><pnt>1</pnt><pnt>2</pnt></polyline>
<polyline id="2" name="top"><pnt>2</pnt><pnt>3</pnt></polyline>
</polylines></OpenGeoSysGLI>""")


def solve(folder, library, is_mfront, law, axisymmetric, process, count, pull):
    """The displacements and stresses of some steps, and the count of Newton's iterations."""
    folder.mkdir(exist_ok=True)
    write_mesh(folder)
    values = properties(law)
    listed = "".join(f'<material_property name="{x}" parameter="{x}"/>' for x in values)
    project = string.Template((HERE / "plate.prj").read_text()).substitute(
        axisymmetric=str(axisymmetric).lower(),
        process=process,
        law=law,
        library=library,
        properties=listed and f"<material_properties>{listed}</material_properties>",
        parameters="".join(
            f"<parameter><name>{name}</name><type>Constant</type><value>{x}</value></parameter>"
            for name, x in values.items()
        ),
        end=count,
        stride=count // OUTPUTS,
        pull=pull,
    )
    (folder / "plate.prj").write_text(project)
    ogs = environment("OGS_ENV", "the virtual environment that has OpenGeoSys") / "bin/ogs"
    # MFront's own libraries need the C++ library that came with MFront. Ours need none.
    preload = {"LD_PRELOAD": f"{with_mfront()['TFELHOME']}/lib/libstdc++.so.6"}
    said = run(ogs, "plate.prj", cwd=folder, env=os.environ | (preload if is_mfront else {}))
    numbers = range(count // OUTPUTS, count + 1, count // OUTPUTS)
    steps = [ET.parse(folder / f"result_{i:03}.vtu") for i in numbers]

    def field(name):
        found = (step.find(f".//PointData/DataArray[@Name='{name}']") for step in steps)
        return np.array([x.text.split() for x in found], float)

    return field("displacement"), field("sigma"), said.count("Convergence criterion")


def comparisons(work):
    for label, (law, *job) in JOBS.items():
        ours, theirs = (
            solve(work / f"ogs_{law}_{side}", library, side == "mfront", law, *job)
            for side, library in zip(("ours", "mfront"), both(law, work), strict=True)
        )
        print(f"{label}: {ours[2]} iterations with our library, {theirs[2]} with MFront's")
        yield f"{label}: displacement", difference(ours[0], theirs[0]), 1e-6
        yield f"{label}: stress", difference(ours[1], theirs[1]), 1e-6


if __name__ == "__main__":
    main(__doc__, comparisons)
