"""Implements `ensemble-rl report`, which compares runs on one HTML page and in CSV files."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Sequence

from ensemble_rl.errors import UserError
from ensemble_rl.report.comparison import Comparison
from ensemble_rl.report.csv_export import render_csv_files
from ensemble_rl.report.page import render_page
from ensemble_rl.report.run_data import is_run_directory, load_runs
from ensemble_rl.utils.files import write_atomically


def write_report(runs: Sequence[Path], output: Path) -> list[Path]:
    """Write the page to `output` and the CSV files beside it. Return the paths, page first."""
    output = Path(output).expanduser()
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output must end in .html: {output}")
    runs_by_task, skipped = load_runs(runs)
    tasks = [Comparison(name, runs_by_task[name]) for name in sorted(runs_by_task)]
    csv_files = render_csv_files(tasks, output)
    texts = {output: render_page(tasks, skipped, list(csv_files)), **csv_files}
    # A directory name need not be valid UTF-8.
    contents = {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    for path, content in contents.items():  # The first 60 bytes are the same in every report.
        _prepare_output_path(path, signature=content[:60])
    for path, content in contents.items():
        write_atomically(path, content)
    if count := len(skipped) + sum(len(task.warnings) for task in tasks):
        print(f"See the page's warnings ({count}) on skipped or incomplete input.", file=sys.stderr)
    return list(contents)


def _prepare_output_path(path: Path, signature: bytes) -> None:
    """Create the parent directory. Inside a run, allow replacing only an earlier report's file."""
    try:
        if path.is_dir():
            raise UserError(f"{path} is a directory. Choose another --output.")
        run = next(filter(is_run_directory, path.resolve().parents), None)
        if run and path.exists() and not path.read_bytes().startswith(signature):
            raise UserError(f"{path} belongs to the run {run}. Choose another --output.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
