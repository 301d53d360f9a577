"""Runs the command in this process, and records all of its effects except the stored settings."""

import hashlib
import io
import os
import re
import shutil
from contextlib import nullcontext, redirect_stderr, redirect_stdout, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import torch
from tensorboardX import SummaryWriter

from ensemble_rl import api
from ensemble_rl.agents import base
from ensemble_rl.algorithms.capo import tracing
from ensemble_rl.config import files
from ensemble_rl.envs import factory
from ensemble_rl.errors import UserError
from ensemble_rl.metrics import wandb_logger
from ensemble_rl.utils import compilation
from ensemble_rl.utils.files import BackgroundWriter
from isaacgymenvs_tasks.sim.mujoco_simulator import MujocoSimulator
from tests.support.commands import ROOT

_WALL_CLOCK_TAG = re.compile(r"performance/.*|.*/time")


class RunObserver:
    """Replaces the slow external services with functions that record their calls."""

    def __init__(self, directory, patch):
        self.directory = directory
        self._run_numbers = count()
        self._calls = []
        # A copy of cfg/ with the example task, because only built-in files are cached.
        config_directory = shutil.copytree(files.CONFIG_DIR, directory / "cfg")
        shutil.copy(ROOT / "examples/reacher/cfg/task/Reacher.yaml", config_directory / "task")
        patch.setattr(files, "CONFIG_DIR", config_directory)
        patch.syspath_prepend(ROOT / "examples")
        # These only save time.
        load = torch.load
        patch.setattr(torch, "load", lambda file, **options: load(file, weights_only=False))
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr(tracing, "make_fx", lambda function: lambda *example_inputs: function)

        record = self._record_call

        def record_compilation(function, *inputs):
            record("compile")
            return function

        patch.setattr(torch, "set_num_threads", lambda count: record("threads", count))
        patch.setattr(compilation, "_get_compiled_function", record_compilation)
        patch.setattr(tracing, "_compile", record_compilation)
        patch.setattr("ensemble_rl.utils.tracing._trace_and_compile", record_compilation)
        patch.setattr(factory, "load_simulator_class", lambda sim: record(sim) or MujocoSimulator)
        patch.setattr(base, "VideoLogger", lambda target, writer, *sizes: record("video", *sizes))
        patch.setattr(wandb_logger, "find_spec", lambda name: True)
        patch.setattr(wandb_logger, "import_module", lambda name: SimpleNamespace(init=self._init))
        patch.setattr(SummaryWriter, "add_scalar", lambda writer, *entry: self._add_scalar(*entry))
        start = BackgroundWriter.start

        def record_write(writer, path, contents):
            record("write", re.sub(r"_[\d-]{15}", "", str(path)))  # Without the time.
            start(writer, path, contents)

        patch.setattr(BackgroundWriter, "start", record_write)

    def observe_run(self, arguments, resumed_run=None, is_evaluated=False):
        """Train in a new working directory, on a copy of `resumed_run` if that is given.

        Returns the effects, and the run directory or None. Invalid `arguments` raise `UserError`.
        """
        working_directory = self.directory / str(next(self._run_numbers))
        working_directory.mkdir()
        os.chdir(working_directory)
        if resumed_run:
            shutil.copytree(resumed_run, "runs/run")
        self._calls = []
        errors = io.StringIO()
        with redirect_stdout(io.StringIO()), redirect_stderr(errors):
            result = api.train(*arguments)
            if not isinstance(result, Path):  # test=True returns the scores.
                return {"scores": result}, None
            checkpoint = torch.load(result / "nn/last.pth")
            effects = {
                "calls": list(self._calls),
                "weights": _hash_weights(checkpoint),
                "ranking_score": checkpoint["progress"]["best"]["latest_score"],
                "has_progress_bar": "frames/s" in errors.getvalue(),
            }
            if is_evaluated:
                with suppress(UserError):  # An episode has exceeded player.timeout_steps.
                    effects["scores"] = api.train("test=True", f"checkpoint={result}/nn/last.pth")
        return effects, result.resolve()

    def _record_call(self, *call):
        self._calls.append(call)

    def _add_scalar(self, tag, value, step):
        if not _WALL_CLOCK_TAG.fullmatch(tag):
            self._record_call(tag, value, step)

    def _init(self, **options):
        self._record_call(*(options[key] for key in ("project", "entity", "group", "name", "tags")))
        return nullcontext()


def _hash_weights(checkpoint):
    digest = hashlib.sha256()
    for member in checkpoint.get("population") or [checkpoint]:
        critic = member["critic"]["model"] if member["critic"] else {}
        for tensor in (*member["model"].values(), *critic.values()):
            digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()
