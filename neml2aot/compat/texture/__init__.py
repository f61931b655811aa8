"""`neml2.texture`: orientation densities and pole figures."""

from neml2aot.compat.texture.density import (
    KDEODF,
    ODF,
    DeLaValleePoussinKernel,
    Kernel,
    beta,
    gauss_points,
    rotation_quadrature,
    spherical_quadrature,
    split,
)
from neml2aot.compat.texture.plots import (
    pretty_plot_inverse_pole_figure,
    pretty_plot_pole_figure_odf,
    pretty_plot_pole_figure_points,
)
from neml2aot.compat.texture.poles import (
    IPFReduction,
    LambertProjection,
    StereographicProjection,
    arbitrary_hemispherical_quadrature,
    available_projections,
    cart2polar,
    inverse_pole_figure_points,
    pole_figure_odf,
    pole_figure_points,
    symmetry_operators_as_R2,
)

__all__ = [
    "KDEODF",
    "ODF",
    "DeLaValleePoussinKernel",
    "IPFReduction",
    "Kernel",
    "LambertProjection",
    "StereographicProjection",
    "arbitrary_hemispherical_quadrature",
    "available_projections",
    "beta",
    "cart2polar",
    "gauss_points",
    "inverse_pole_figure_points",
    "pole_figure_odf",
    "pole_figure_points",
    "pretty_plot_inverse_pole_figure",
    "pretty_plot_pole_figure_odf",
    "pretty_plot_pole_figure_points",
    "rotation_quadrature",
    "spherical_quadrature",
    "split",
    "symmetry_operators_as_R2",
]
