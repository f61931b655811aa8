"""A quarter of a square plate with a hole, in quadrilaterals. Its top is pulled and let back."""

import numpy as np

WIDTH, RADIUS, AROUND, OUTWARD = 10.0, 3.0, 12, 6


def mesh():
    """The points, and the four corners of each cell, counted from 0."""
    angles = np.linspace(0, np.pi / 2, AROUND + 1)
    rays = np.stack([np.cos(angles), np.sin(angles)], 1).round(14)
    shares = np.linspace(0, 1, OUTWARD + 1)[:, None, None] ** 1.5
    points = (1 - shares) * RADIUS * rays + shares * WIDTH * rays / rays.max(1, keepdims=True)
    index = np.arange(points[..., 0].size).reshape(points.shape[:2])
    cells = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], -1)
    return points.reshape(-1, 2), cells.reshape(-1, 4)
