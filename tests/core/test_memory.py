import torch

from kvbench.core.memory import moved_together


def test_regions_that_move_together_keep_their_own_bytes_and_share_none_with_their_sources():
    pool = torch.arange(48, dtype=torch.uint8)
    moved = moved_together({"far": pool.view(3, 16)[:, :2], "near": pool[40:44]}, torch.device("cpu"))
    pool.zero_()
    assert {name: raw.tolist() for name, raw in moved.items()} == {
        "far": [0, 1, 16, 17, 32, 33],
        "near": [40, 41, 42, 43],
    }
