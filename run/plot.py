"""Draw learning curves: python run/plot.py data/goal-conditioned/AntMaze --use_eval"""

import sys

from hrl.cli.main import run_command

if __name__ == "__main__":
    run_command("plot", sys.argv[1:])
