"""`neml2.texture` against closed forms."""

import math

import pytest
import torch

pytest.importorskip("orix")


def test_an_unturned_cube_has_its_poles_on_the_diagonals(neml2):
    unturned = neml2.MRP(torch.zeros(1, 3, dtype=torch.float64))
    pole = torch.ones(3, dtype=torch.float64)
    points = neml2.texture.pole_figure_points(unturned, pole, crystal_symmetry="432")
    corners = {tuple(x) for x in (points * (1 + math.sqrt(3))).round(decimals=9).tolist()}
    assert corners == {(1, 1), (1, -1), (-1, 1), (-1, -1)}


def test_a_density_has_a_mean_of_one_and_peaks_at_its_grains(neml2):
    texture, width = neml2.texture, torch.tensor(0.5, dtype=torch.float64)
    grains = neml2.MRP(torch.tensor([[0.1, 0, 0.2], [0.12, 0.03, 0.2]], dtype=torch.float64))
    density = texture.KDEODF(grains, texture.DeLaValleePoussinKernel(width))
    turns, weights = texture.rotation_quadrature(30)
    values = density(turns).detach()
    assert (values * weights.data).sum() / weights.data.sum() == pytest.approx(1, rel=1e-6)
    assert density(grains).min() > 0.9 * values.max()
