"""Score a trained policy: python run/run_eval.py data/my-run --num_rollouts 20"""

import sys

from hrl.cli.main import run_command

if __name__ == "__main__":
    run_command("eval", sys.argv[1:])
