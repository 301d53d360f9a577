import json

import pytest

from ensemble_rl.config.compose import to_yaml
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.report.helpers import (
    create_run,
    extract_figures,
    generate_report,
    read_column,
    read_rows,
)
from tests.support.commands import config_overrides


def create_configured_run(name, *arguments, recorded_arguments=None):
    """Create a run with the config.yaml of a real command. The history defaults to `arguments`."""
    directory = create_run(name)
    spec = resolve_run_spec(["task=Hopper-v4", *arguments])
    (directory / "config.yaml").write_text(to_yaml(spec.resolved_config))
    command = " ".join(["ensemble-rl train task=Hopper-v4", *(recorded_arguments or arguments)])
    (directory / "history.jsonl").write_text(json.dumps({"frame": 0, "command": command}))
    return directory


@pytest.mark.parametrize("has_history", [True, False])
def test_group_labels_omit_copied_keys(has_history):
    variants = [
        [],
        [*config_overrides(horizon_length=8, e_clip=0.1), "train.params.network.mlp.units=[4]"],
        config_overrides(seq_length=4),
    ]
    for index, arguments in enumerate(variants):
        directory = create_configured_run(f"r{index}", "train=SAPG", *arguments)
        if not has_history:
            (directory / "history.jsonl").unlink()
    page = generate_report()
    assert read_column("final", "group") == [
        "SAPG",
        "SAPG e_clip=0.1 horizon_length=8 mlp.units=[4]",
        "SAPG seq_length=4",
    ]
    assert "central_value_config" not in page


def test_group_labels_have_unset_keys_only_to_stay_distinct():
    create_configured_run("a", "train=PPO")  # Its default num_envs differs from SAPG's.
    create_configured_run("b", "train=SAPG")
    edited_in_yaml = config_overrides(gamma=0.9)
    create_configured_run("c", "train=SAPG", *edited_in_yaml, recorded_arguments=["train=SAPG"])
    assert "Also differs in num_envs=8" in generate_report()
    assert read_column("final", "group") == ["PPO", "SAPG gamma=0.9", "SAPG gamma=0.99"]


def test_group_labels_name_distinguishing_settings():
    create_run("a", sim_device="cuda:0", settings={"gamma": 0.9, "tau": 1})
    equivalent = {"gamma": 0.9, "tau": 1.0, "max_frames": 5}
    create_run("b", frames=900, seed=2, resume=True, sim_device="cuda:1", settings=equivalent)
    create_run("c", sim_device="cuda:0", settings={"gamma": 0.8, "tau": 1})
    create_run("d", agent="PPO", sim="warp", sim_device="cuda:0", settings={"gamma": 0.7})
    create_run("e", task={"name": "Gymnasium", "id": "Pendulum-v1"})
    generate_report()
    assert [(row["task"], row["group"], row["runs"]) for row in read_rows("final")] == [
        ("Pendulum-v1", "CPO", 1),
        ("Walk", "CPO gamma=0.8", 1),
        ("Walk", "CPO gamma=0.9", 2),
        ("Walk", "PPO sim=warp", 1),
    ]


def test_groups_have_distinct_colors_beyond_the_palette():
    for index in range(14):
        create_run(f"r{index}", frames=100, agent=f"Agent{index}")
    traces = extract_figures(generate_report())[0]["data"]
    assert len({trace["marker"]["color"] for trace in traces}) == 14
