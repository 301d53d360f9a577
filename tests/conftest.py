import gc
import os
from functools import lru_cache

import omegaconf.base
import pytest
import torch

pytest_plugins = ["tests.support.agents"]

# The tests expect the CPU's defaults. benchmarks/gpu.py checks a GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

# The tensors are small, and the tests run in one process per core.
torch.set_num_threads(1)
torch.set_num_threads = lambda count: None  # rl-games would increase it for all later tests.

# The tests resolve the same few interpolations many times, and parsing them is most of that work.
omegaconf.base.parse = lru_cache(maxsize=None)(omegaconf.base.parse)


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection would scan all the imported modules' objects.
