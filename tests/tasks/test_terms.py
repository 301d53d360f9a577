"""The derivation of `num_observations` from named terms."""

import torch
from torch.testing import assert_close

from isaacgymenvs_tasks.tasks.allegro_kuka.regrasping import Regrasping
from isaacgymenvs_tasks.tasks.anymal.walking import Anymal
from isaacgymenvs_tasks.tasks.state import state_dict
from isaacgymenvs_tasks.tasks.terms import TermBasedTask
from tests.support.tasks import EACH_TASK, make_subclass_task, make_task


@EACH_TASK
def test_deriving_num_observations_leaves_state_and_generator_unchanged(name, monkeypatch):
    actual = state_dict(make_task(name))
    monkeypatch.setattr(TermBasedTask, "num_observations", 0)
    assert_close(actual, state_dict(make_task(name)), atol=0, rtol=0)


def test_added_term_increases_num_observations_and_is_clipped():
    class AnymalWithTerm(Anymal):
        def _compute_observations(self, reward):
            return {**super()._compute_observations(reward), "extra": self.zeros(2) + 100}

    task = make_subclass_task(AnymalWithTerm, "Anymal")
    assert task.num_observations == 50
    assert task.reset()[:, 48:].tolist() == [[5, 5]] * 2


def test_subclass_can_set_num_observations_as_class_attribute():
    class AnymalWithClock(Anymal):
        num_observations = 49

        def observe(self, reward):
            return torch.cat((super().observe(reward), self.clock[:, None]), 1)

    task = make_subclass_task(AnymalWithClock, "Anymal")
    assert task.reset().shape[1] == task.num_observations == 49


def test_subclass_can_increment_num_observations_in_set_up():
    class RegraspingWithForce(Regrasping):
        def set_up(self):
            super().set_up()
            self.num_observations += 3

        def observe(self, reward):
            return torch.cat((super().observe(reward), self.force), 1)

    task = make_subclass_task(RegraspingWithForce, "AllegroKukaRegrasping")
    assert task.reset().shape[1] == task.num_observations == 102
