"""Pole figures, each in a new matplotlib figure."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from neml2aot.compat.texture import poles


def _axes(**options: Any) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(subplot_kw=options)[1]


def _disc(projection: str) -> Any:
    axes = _axes(projection="polar")
    axes.set(xticks=[], yticks=[], ylim=(0, poles.projection_named(projection).limit))
    return axes


def pretty_plot_pole_figure_points(
    orientations: Any,
    pole: Any,
    projection: str = "stereographic",
    crystal_symmetry: str = "1",
    sample_symmetry: str = "1",
    point_size: float = 10.0,
) -> None:
    symmetries = crystal_symmetry, sample_symmetry
    points = poles.pole_figure_points(orientations, pole, projection, *symmetries)
    _disc(projection).scatter(*poles.cart2polar(points).numpy(force=True).T, point_size, "black")


def pretty_plot_pole_figure_odf(
    odf: Any,
    pole: Any,
    projection: str = "stereographic",
    crystal_symmetry: str = "1",
    nradial: int = 20,
    ntheta: int = 40,
    nquad: int = 50,
    nchunk: int = 1000,
    limits: Sequence[float] | None = None,
    ncontour: int = 20,
) -> None:
    with torch.no_grad():
        sizes = nradial, ntheta, nquad, nchunk
        density, grid = poles.pole_figure_odf(odf, pole, projection, crystal_symmetry, *sizes)
    scale: dict[str, Any] = {}
    if limits is not None:
        scale = {"levels": np.linspace(limits[0], limits[1], ncontour), "extend": "both"}
    axes = _disc(projection)
    contours = axes.contourf(*(x.cpu() for x in (*grid, density)), cmap="Greys", **scale)
    axes.figure.colorbar(contours, label="multiples of a random distribution")


def pretty_plot_inverse_pole_figure(
    orientations: Any,
    direction: Any,
    projection: str = "stereographic",
    crystal_symmetry: str = "1",
    sample_symmetry: str = "1",
    reduction: poles.IPFReduction | None = None,
    point_size: float = 10.0,
    axis_labels: Sequence[str] | None = None,
    nline: int = 100,
    lw: float = 2.0,
) -> None:
    triangle, project = reduction or poles.IPFReduction(), poles.projection_named(projection)
    choices = projection, crystal_symmetry, sample_symmetry, triangle
    points = poles.inverse_pole_figure_points(orientations, direction, *choices)
    axes = _axes(aspect="equal", frame_on=False, xticks=[], yticks=[])
    axes.scatter(*points.numpy(force=True).T, point_size, "black")
    corners = [corner.data.cpu() for corner in triangle.v]
    shares = torch.linspace(0, 1, nline, dtype=torch.float64, device="cpu")[:, None]
    for ends in itertools.combinations(corners, 2):
        arc = torch.nn.functional.normalize(torch.lerp(*ends, shares))
        axes.plot(*project(arc).T, color="black", linewidth=lw)
    places = project(torch.stack(corners))
    labels = ("100", "110", "111") if axis_labels is None else axis_labels
    for label, place in zip(labels, places, strict=False):
        outside = place + 0.1 * (place - places.mean(0))
        axes.text(*outside.tolist(), label, ha="center", va="center")
