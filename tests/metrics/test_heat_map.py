import numpy as np

from ensemble_rl.metrics.heat_map import render_heat_map

KL_MATRIX = np.array([[0, 0.1, 5], [9, 0, 0.01], [1, 2, 0]])
MARGIN = 28
CELL_SIZE = 96


def sample_cells(offset):
    """Return the RGB pixel [3, 3, 3] that is `offset` right of and below each cell's corner."""
    positions = slice(MARGIN + offset, MARGIN + 3 * CELL_SIZE, CELL_SIZE)
    return render_heat_map(KL_MATRIX, leader=2)[positions, positions]


def test_heat_map_marks_nearest_policy_of_each_follower():
    is_white = (sample_cells(CELL_SIZE // 2) == 255).all(2)
    assert np.argwhere(is_white).tolist() == [[0, 1], [1, 2]]


def test_heat_map_brightness_increases_with_kl():
    green = sample_cells(5)[..., 1].flatten().astype(int)
    assert (np.diff(green[KL_MATRIX.flatten().argsort()]) >= 0).all()
    assert green.max() > green.min()
