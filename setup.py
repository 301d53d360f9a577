from pathlib import Path

from setuptools import find_namespace_packages, find_packages, setup

# MuJoCo 4.2 and the tested ONNX release have no builds for earlier versions.
_HAS_MUJOCO = "; python_version >= '3.11'"

setup(
    name="ensemble-rl",
    version="0.1.0",
    description="SAPG, CPO, EPO and CAPO for massively parallel RL, on rl-games",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    # Isaac Gym needs 3.8, and Isaac Lab and mjlab 3.10 to 3.13.
    python_requires=">=3.8",
    packages=[
        *find_packages(include=["ensemble_rl*", "isaacgymenvs_tasks*"]),
        "ensemble_rl.cfg",
        *(f"ensemble_rl.cfg.{directory}" for directory in find_namespace_packages("cfg")),
    ],
    package_dir={"ensemble_rl.cfg": "cfg"},
    package_data={"": ["*.yaml"], "ensemble_rl.report": ["templates/*"]},
    install_requires=[
        "rl-games==1.6.5",
        "torch>=2.4",
        "hydra-core>=1.3,<1.4",
        "filelock",
        "gymnasium",
        "imageio" + _HAS_MUJOCO,  # for Gymnasium's MuJoCo tasks
        "jinja2",
        "mpmath",
        "numpy",
        "pillow>=10.1",
        "plotly",
        "protobuf",
        "psutil",
        "pyyaml",
        "tensorboard",
        "tensorboardX",
        "tqdm",
        "mujoco>=4.2,<4.3" + _HAS_MUJOCO,
        "av" + _HAS_MUJOCO,
        "onnx" + _HAS_MUJOCO,
        "onnxscript" + _HAS_MUJOCO,
    ],
    extras_require={
        "gpu": ["mujoco-warp>=4.2,<4.3" + _HAS_MUJOCO],
        "envpool": ["envpool>=1.2,<2" + _HAS_MUJOCO],
        "wandb": ["wandb"],
        "dev": [
            # Tests and benchmarks compare with stock rl-games models, which call
            # torch.jit.script. 2.16 removed it.
            "torch<2.16",
            "matplotlib",
            "onnxruntime",
            "scipy",
            "pytest",
            "pytest-xdist",
            "hypothesis",
            "ruff",
            "import-linter",
            "mypy",
            "types-PyYAML",
            "types-tqdm",
            "build",
        ],
    },
    entry_points={"console_scripts": ["ensemble-rl = ensemble_rl.cli:main"]},
)
