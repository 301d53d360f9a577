"""Creates runs with known values, and reads the report's output."""

import base64
import csv
import html
import io
import json
import re
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event

from ensemble_rl.report import write_report

RETURN = "rewards/step"
ESS = "ensemble/ess_rate"
KL_MATRIX = "ensemble/kl_matrix"
ELAPSED = "performance/elapsed"
TOLERANCE = "task/success_tolerance"
STAGE = "task/curriculum_stage"
EPISODE_LAG = "info/episode_lag"


def create_run(
    name, score=1.0, frames=1000, agent="CPO", seed=1, tags=None, settings=None, **overrides
):
    """Create a run that logs every 100 frames. It is finished unless `max_frames` is larger."""
    directory = Path("runs", name)
    directory.mkdir(parents=True)
    config = {
        "sim": "mujoco",
        "seed": seed,
        "experiment": name,
        "max_frames": frames,
        "task": {"name": "Walk"},
        "train": {"name": agent, "params": {"seed": seed, "config": settings or {}}},
        **overrides,
    }
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    if frames:
        tags = {EPISODE_LAG: 0, RETURN: score, **(tags or {})}
        append_event_file(directory, range(100, frames + 1, 100), tags)
    return directory


def append_event_file(directory, frames, tags, start_time=1e9):
    """Log each tag's number, image or function of the frame. 100 frames take 2 seconds."""
    path = directory / "summaries" / f"events.out.tfevents.{start_time:.0f}.host"
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        writer = RecordWriter(file)
        for frame in frames:
            for tag, source in {"info/epochs": frame // 100, **tags}.items():
                value = source(frame) if callable(source) else source
                if value is None:
                    continue
                if isinstance(value, np.ndarray):
                    content = summary.image(tag, value, dataformats="HWC")
                else:
                    content = summary.scalar(tag, value)
                event = Event(wall_time=start_time + frame / 50, step=frame, summary=content)
                writer.write(event.SerializeToString())


def create_gray_image(frame):
    return np.full((8, 8, 3), frame // 100 % 256, np.uint8)


def generate_report(*runs):
    write_report([Path(run) for run in runs or ["runs"]], Path("report.html"))
    return read_page()


def read_page():
    return Path("report.html").read_text(encoding="utf-8")


def read_rows(name, **filters):
    with open(f"report-{name}.csv", encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)
        return [row for row in rows if filters.items() <= row.items()]


def read_column(name, key, **filters):
    return [row[key] for row in read_rows(name, **filters)]


def extract_images(page):
    encoded = re.findall(r'src="data:image/png;base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) for text in encoded]


def extract_figures(page):
    return [json.loads(html.unescape(text)) for text in re.findall("data-figure='(.*?)'", page)]
