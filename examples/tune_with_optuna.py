"""Tune SAC's learning rate and discount with Optuna, which stops the trials that fall behind.

pip install optuna
python examples/tune_with_optuna.py

Each trial is an ordinary run under data/optuna, which `hrl plot` and `hrl eval` open. Report a
tuned setting on seeds other than the one that it was tuned on.
"""

from contextlib import closing

import optuna

from hrl import RLAlgorithm
from hrl.sac import FeedForwardPolicy

ENV = "Pendulum-v1"


def objective(trial: optuna.Trial, steps: int) -> float:
    """The last policy's mean return in evaluation."""
    rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
    gamma = 1 - trial.suggest_float("one_minus_gamma", 0.003, 0.3, log=True)
    settings = {"actor_lr": rate, "critic_lr": rate, "gamma": gamma, "layers": [64, 64]}
    returns = []

    def report(log: str, row: dict[str, float]) -> bool:
        if log != "eval_0":
            return False
        returns.append(row["average_return"])
        trial.report(returns[-1], int(row["total_step"]))
        return row["total_step"] < steps and trial.should_prune()  # True ends the run

    algorithm = RLAlgorithm(FeedForwardPolicy, ENV, ENV, nb_eval_episodes=5, policy_kwargs=settings)
    folder = f"data/optuna/{trial.study.study_name}/trial-{trial.number}"
    intervals = {"eval_interval": steps // 4, "log_interval": steps // 4}
    with closing(algorithm):
        algorithm.learn(
            steps, folder, seed=1, initial_exploration_steps=1000, callback=report, **intervals
        )
    if len(returns) < 4:
        raise optuna.TrialPruned
    return returns[-1]


def main(trials: int = 20, steps: int = 8000) -> optuna.Study:
    sampler = optuna.samplers.TPESampler(seed=0)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(lambda trial: objective(trial, steps), n_trials=trials)
    print(f"The best return is {study.best_value:.0f}, with {study.best_params}")
    return study


if __name__ == "__main__":
    main()
