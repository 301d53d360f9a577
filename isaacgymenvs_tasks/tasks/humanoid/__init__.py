"""A humanoid runs on flat ground, as defined by IsaacGymEnvs or by dm_control."""
