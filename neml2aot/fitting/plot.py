"""The data beside the fit, with a panel for each test."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np

from neml2aot.fitting.curves import Curve


def draw(curves: Sequence[Curve], responses: Mapping[str, np.ndarray]) -> bytes:
    """A test whose load is mostly held is drawn against time."""
    import matplotlib
    from matplotlib.figure import Figure

    columns = min(len(curves), 2 if len(curves) <= 4 else 3)
    rows = math.ceil(len(curves) / columns)
    with matplotlib.rc_context({"text.parse_math": False}):
        # Fixed margins, since fitting them to the labels would take as long as the fit.
        figure = Figure((4.8 * columns, 3.6 * rows))
        for i, curve in enumerate(curves):
            corner = (i % columns + 0.17) / columns, (rows - i // columns - 0.85) / rows
            panel = figure.add_axes((*corner, 0.78 / columns, 0.75 / rows))
            x, y = ("time", curve.response) if _is_held(curve) else ("strain", "stress")
            for values, label, style in (
                (curve.columns, "data", {"ls": "", "marker": ".", "ms": 3, "color": "C1"}),
                (curve.columns | {curve.response: responses[curve.name]}, "fit", {"lw": 0.8}),
            ):
                shown = values | {"strain": 100 * values["strain"]}
                panel.plot(shown[x], shown[y], label=label, **style)
            units = curve.units | {"strain": "%"}
            labels = {name: f"{name} ({unit})" for name, unit in units.items() if unit}
            panel.set(xlabel=labels.get(x, x), ylabel=labels.get(y, y))
            panel.set_title(f"{curve.name}: {curve.control} control", y=1)
            panel.locator_params(nbins=6)
        figure.axes[0].legend(loc="lower right")
        figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return image.getvalue()


def _is_held(curve: Curve) -> bool:
    load = curve.columns[curve.control]
    return bool(np.mean(np.abs(load - np.median(load)) <= 0.02 * np.abs(load).max()) > 0.7)
