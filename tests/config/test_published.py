"""Each key under `task.published` is read, or is refused by name."""

import re
from pathlib import Path

import pytest

from ensemble_rl.config.compose import compose_config, compose_run, to_dict
from ensemble_rl.config.dotted_keys import resolve_key
from ensemble_rl.errors import UserError


@pytest.mark.parametrize("family", ["CPO", "PBT", "CAPO"])
def test_published_key_reaches_its_reader_even_if_checkpoint_has_a_literal(family):
    arguments = ["task=Anymal", f"train={family}"]
    composition = compose_run(arguments)
    readers = {
        match[1]: key
        for key, value in composition.values.items()
        for match in re.finditer(r"published:(\w+)", str(value))
    }
    assert len(readers) > 20
    arguments += [f"++task.published.{name}=new_{name}" for name in readers]
    literal_config = to_dict(composition.config)
    for saved_config, is_resumed in (
        (None, False),
        (literal_config, True),
        (literal_config, False),
    ):
        config = to_dict(compose_run(arguments, saved_config, is_resumed).config)
        assert [resolve_key(config, key) for key in readers.values()] == [
            f"new_{name}" for name in readers
        ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("+task.published.gama=0.9", "'task.published.gama'. Did you mean gamma?"),
        ("+task.published.tau=0.9", "Unknown key 'task.published.tau'"),
        ("+task.published.EPO.gama=0.9", "'task.published.EPO.gama'. Did you mean gamma?"),
        ("+task.published.PPO.coupling_coef=1", "Unknown key 'task.published.PPO.coupling_coef'"),
        ("+task.published.TRPO.gamma=0.9", "Unknown agent family 'task.published.TRPO'"),
        ("+task.published.CPO.gamma=0.9", "task.published.CPO.gamma has no effect"),
        ("+task.published.coupling_coef=1", "task.published.coupling_coef has no effect"),
        ("train=EPO task.published.horizon_length=4", "reads task.published.EPO.horizon_length"),
        ("+task.published.gamma=0.9 train.params.config.gamma=0.8", "another argument overrides"),
        ("task=Ant-v4 +task.published.PPO.gamma=0.9", "Unknown agent family 'task.published.PPO'"),
    ],
)
def test_unread_published_argument_is_refused(arguments, expected):
    with pytest.raises(UserError, match=re.escape(expected)):
        compose_config(["task=Anymal", "train=PPO", *arguments.replace("+", "++").split()])


def test_task_file_may_have_keys_of_other_agents_and_no_unknown_key():
    def compose_task(published):
        text = f"defaults: [Anymal, _self_]\nname: Mine\npublished: {published}"
        Path("cfg/task/Mine.yaml").write_text(text)
        return compose_config(["config_dir=cfg", "task=Mine", "train=PPO"])

    for group in ("task", "train"):
        Path("cfg", group).mkdir(parents=True)
    Path("cfg/train/Own.yaml").write_text("params:\n  config:\n    tau: ${published:own_tau,0.9}")
    config = compose_task("{coupling_coef: 1, own_tau: 0.5, gamma: 0.5, PBT: {grace_frames: 1}}")
    assert config.train.params.config.gamma == 0.5
    for published, key in (("{gama: 1}", "gama"), ("{SAPG: {spread: 1}}", "SAPG.spread")):
        with pytest.raises(UserError, match=f"Unknown key 'task.published.{key}'"):
            compose_task(published)


def test_stored_run_with_unknown_published_key_still_opens():
    saved_config = to_dict(compose_config(["task=Anymal", "train=PPO"]), resolve=False)
    saved_config["task"].update(name="Mine", published={"gama": 0.5})
    assert compose_config(["+task.published.gama=0.5"], saved_config).task.name == "Mine"
