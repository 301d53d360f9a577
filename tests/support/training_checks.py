"""Checks that a run's optimizers took the expected steps."""

from tests.support.commands import load_run_checkpoint, read_logged_scalars


def get_adam_step_counts(checkpoint):
    """Return the distinct step counts of all parameters, in all members of a population.

    CAPO's experts stop early and TRPO's have no Adam, so for them this is the critic's count.
    """
    if "moments" in checkpoint:
        _, _, step_count = checkpoint["moments"]["critic"]
        return {step_count.item()}
    members = checkpoint.get("population") or [checkpoint]
    return {
        state["step"].item()
        for member in members
        for state in member["optimizer"]["state"].values()
    }


def count_skipped_updates(curves):
    """Return how many logged updates skipped an optimizer step."""
    tags = [tag for tag in curves if tag.startswith("faults/skipped_steps")]
    assert tags, "The run has not logged its skipped steps."
    return sum(fraction != 0 for tag in tags for _, fraction in curves[tag])


def assert_trained(run, expected_step_count):
    """Check Adam's step count, that no step was skipped, and that CAPO's policy changed."""
    checkpoint = load_run_checkpoint(run)
    curves = read_logged_scalars(run)
    step_counts = get_adam_step_counts(checkpoint)
    assert step_counts == {expected_step_count}, f"Adam took {step_counts} steps."
    assert count_skipped_updates(curves) == 0
    if "moments" in checkpoint:
        assert max(kl for _, kl in curves["consensus/kl"]) > 1e-7
