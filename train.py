"""python train.py task=AllegroKukaReorientation train=CPO [key=value ...]"""

import sys

from ensemble_rl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
