"""Values computed from the robots' original model files."""

import numpy as np

# Poses in the published descriptions, with every joint 70% of the way through its range.
SHADOW_POSES = {
    "first_distal": (-0.0276, -0.3833, 0.5631, 0.0342, 0.0304, 0.801, 0.5969),
    "middle_distal": (-0.0055, -0.3862, 0.5637, 0.0342, 0.0304, 0.801, 0.5969),
    "ring_distal": (0.0163, -0.3811, 0.5631, 0.0342, 0.0304, 0.801, 0.5969),
    "little_distal": (0.007, -0.3516, 0.5721, 0.2023, -0.1354, 0.85, 0.4671),
    "thumb_distal": (-0.0487, -0.3547, 0.5598, 0.3554, 0.1585, -0.3485, 0.8527),
}

HUMANOID_MASS = 40.84402
HUMANOID_ANGLES = np.linspace(-0.5, 0.5, 21)

# fmt: off
# MuJoCo's results for IsaacGymEnvs' nv_humanoid.xml and dm_control's humanoid.xml.
# The left hand, left foot, right hand and right foot at HUMANOID_ANGLES, with the torso at 1.5 m:
HUMANOID_EXTREMITIES = {
    "Humanoid": [
        (0.1713, 0.07452, 1.66584), (0.27494, -0.41523, 0.36458),
        (0.23576, -0.07684, 1.64013), (0.04572, -0.83018, 0.66983),
    ],
    "DMCHumanoidRun": [
        (0.21101, 0.23859, 1.58076), (0.27112, -0.42102, 0.36631),
        (0.23576, -0.07684, 1.64013), (0.0487, -0.8291, 0.66819),
    ],
}
# fmt: on
