import torch

from benchmarks.kernels.counting import Launch, LaunchCounter


def test_launch_counter_matches_hand_computed_bytes():
    table = torch.empty(100, 8, dtype=torch.bfloat16, device="meta")
    rows = torch.empty(5, dtype=torch.int64, device="meta")
    weight = torch.empty(3, 8, dtype=torch.bfloat16, device="meta")
    bias = torch.empty(3, device="meta")

    with LaunchCounter() as counter:
        product = table.index_select(0, rows) @ weight.t()
        result = torch.empty(5, 3, device="meta").copy_(product)
        result.add_(bias.expand(5, 3))

    assert counter.launches == [
        Launch("index_select", 5 * 8 + 2 * 5 * 8 * 2),  # The indices, and only the gathered rows.
        Launch("mm", (5 * 8 + 3 * 8 + 5 * 3) * 2),
        Launch("copy_", 5 * 3 * (2 + 4)),  # The destination is not read.
        Launch("add_", (2 * 5 * 3 + 3) * 4),  # The broadcast bias is read once.
    ]
    assert [launch.is_matrix_product for launch in counter.launches] == [False, True, False, False]
