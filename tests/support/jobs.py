"""Arguments of small runs that change every kind of state that a checkpoint stores."""

from tests.support.commands import SMALL_NETWORK, config_overrides

# The tolerance is so large that episodes reach their success limit, and the curriculum advances
# every five iterations.
KUKA_RUN = [
    "task=AllegroKukaRegrasping",
    "sim=mujoco",
    "num_envs=12",
    "task.env.episodeLength=9",
    "task.env.successTolerance=0.6",
    "task.env.successSteps=2",
    "task.env.maxConsecutiveSuccesses=5",
    "task.env.toleranceCurriculumInterval=40",
    "task.env.toleranceCurriculumIncrement=0.97",
    *SMALL_NETWORK,
    *config_overrides(horizon_length=8, seq_length=4, diagnostics_interval=3, games_to_track=6),
]
_FITNESS = config_overrides(fitness__measure="return", fitness__episodes=2)
_EVOLUTION = [
    "num_policies=4",
    *_FITNESS,
    *config_overrides(
        evolution__enabled=True,
        evolution__warm_up=3,
        evolution__interval=2,
        evolution__spread="null",
    ),
]
_STACKED = ["train.params.network.rnn.units=0", *config_overrides(torch_compile=False)]
AGENT_ARGUMENTS = {
    "PPO": [],
    "SAPG": [],
    "EPO": [
        *_EVOLUTION,
        *config_overrides(value_target_steps=3, off_policy_mixed=True, off_policy_clip="mu"),
    ],
    "CPO": [
        *_EVOLUTION,
        *config_overrides(
            adversarial_reward_coef=0.1, discriminator_units=[8], target_ess_rate=0.5
        ),
    ],
    "PBT": [
        "num_policies=3",
        *_FITNESS,
        *config_overrides(population__interval_frames=64, population__initial_delay_frames=64),
        *config_overrides(population__grace_frames=100, population__mutation_rate=0.5),
    ],
    **dict.fromkeys(("CAPO", "CAPOAvg", "BestOfK", "PPOSWA", "TRPO"), _STACKED),
}
