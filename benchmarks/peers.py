"""Other libraries, set up for the same work as ours. This module imports nothing of hrl.

Each function trains for ever, one update per step, and calls `turn` after every `steps` steps.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import gymnasium
import numpy as np

CHEETAH, HOPPER = "HalfCheetah-v5", "Hopper-v5"
WARM_UP, BUFFER, STEP_SIZE, GAMMA, TAU, NOISE = 1000, 200_000, 3e-4, 0.99, 0.005, 0.1
Turn = Callable[[], None]


class Work(NamedTuple):
    algorithm: str  # TD3, SAC, on Hopper PPO, or on simple_spread MADDPG
    width: int  # of two hidden layers
    batch: int
    steps: int


def like_sb3(library: str, work: Work, seed: int = 0, warm_up: int = WARM_UP) -> Any:
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.noise import NormalActionNoise

    noise = NormalActionNoise(np.zeros(6), np.full(6, NOISE))
    model = getattr(import_module(library), work.algorithm)(
        "MlpPolicy",
        CHEETAH,
        learning_rate=STEP_SIZE,
        learning_starts=warm_up,
        buffer_size=BUFFER,
        batch_size=work.batch,
        tau=TAU,
        gamma=GAMMA,
        action_noise=noise if work.algorithm == "TD3" else None,
        policy_kwargs={"net_arch": [work.width] * 2},
        device="cpu",
        seed=seed,
    )
    model.set_logger(Logger(None, []))
    return model


def sb3_ppo(seed: int = 0) -> Any:
    """With its defaults, and the normalisation of observations and rewards that its zoo uses."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([partial(gymnasium.make, HOPPER)]))
    model = PPO("MlpPolicy", env, device="cpu", seed=seed)
    model.set_logger(Logger(None, []))
    return model


def _train_like_sb3(library: str, work: Work, turn: Turn) -> None:
    model = sb3_ppo() if work.algorithm == "PPO" else like_sb3(library, work).learn(WARM_UP)
    while True:
        model.learn(work.steps, reset_num_timesteps=False)
        turn()


def rltools(work: Work, turn: Turn) -> None:
    from rltools import SAC

    def make() -> gymnasium.Env:
        env = gymnasium.make(CHEETAH)
        env.reset()
        return env

    state = SAC(
        make,
        interface_name=f"w{work.width}b{work.batch}",
        enable_evaluation=False,
        ACTOR_BATCH_SIZE=work.batch,
        CRITIC_BATCH_SIZE=work.batch,
        ACTOR_HIDDEN_DIM=work.width,
        CRITIC_HIDDEN_DIM=work.width,
        N_WARMUP_STEPS=WARM_UP,
        STEP_LIMIT=BUFFER,
        OPTIMIZER_ALPHA=STEP_SIZE,
        ALPHA=1.0,
    ).State(0)
    for _ in range(WARM_UP):
        state.step()
    while True:
        for _ in range(work.steps):
            state.step()
        turn()


def _spread() -> Any:
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env(continuous_actions=True)


def agilerl(work: Work, turn: Turn) -> None:
    from agilerl.algorithms import MADDPG
    from agilerl.components.multi_agent_replay_buffer import MultiAgentReplayBuffer

    env = _spread()
    agents, layer = env.possible_agents, {"hidden_size": [work.width], "layer_norm": False}
    team = MADDPG(
        [env.observation_space(agent) for agent in agents],
        [env.action_space(agent) for agent in agents],
        agents,
        O_U_noise=False,
        batch_size=work.batch,
        net_config={"encoder_config": dict(layer), "head_config": dict(layer)},
    )
    fields = ["state", "action", "reward", "next_state", "done"]
    replay, (seen, _) = MultiAgentReplayBuffer(BUFFER, fields, agents), env.reset(seed=0)
    for step in range(1 - 2 * work.batch, 2**62):
        actions, raw = team.get_action(seen)
        following, rewards, done, _, _ = env.step({k: v[0] for k, v in actions.items()})
        replay.save_to_memory(seen, {k: v[0] for k, v in raw.items()}, rewards, following, done)
        seen = following if env.agents else env.reset()[0]
        if step > 0:
            team.learn(replay.sample(work.batch))
            if step % work.steps == 0:
                turn()


def benchmarl(work: Work, turn: Turn) -> None:
    """It collects a turn's steps and then makes its updates, which is its quickest way."""
    import torch
    from benchmarl.algorithms import MaddpgConfig
    from benchmarl.environments import PettingZooTask
    from benchmarl.experiment import Callback, Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig
    from torchrl.envs import PettingZooWrapper

    Callback.on_train_end = lambda *_: turn()  # it pickles its callbacks, so no local subclass

    task = PettingZooTask.SIMPLE_SPREAD.get_from_yaml()
    wrap = partial(PettingZooWrapper, return_state=True, categorical_actions=False)
    type(task).get_env_fun = lambda *_, **__: lambda: wrap(_spread())  # it looks for an older mpe
    config = ExperimentConfig.get_from_yaml()
    vars(config).update(
        clip_grad_norm=False,
        clip_grad_val=None,
        off_policy_collected_frames_per_batch=work.steps,
        off_policy_n_optimizer_steps=work.steps,
        off_policy_n_envs_per_worker=1,
        off_policy_train_batch_size=work.batch,
        off_policy_memory_size=BUFFER,
        evaluation=False,
        loggers=[],
        create_json=False,
    )
    model = MlpConfig([work.width] * 2, torch.nn.Linear, torch.nn.ReLU)
    with tempfile.TemporaryDirectory() as config.save_folder:
        maddpg = MaddpgConfig.get_from_yaml()
        Experiment(task, maddpg, model, 0, config, callbacks=[Callback()]).run()


# by the name of the package to install
PEERS = {
    "stable-baselines3": partial(_train_like_sb3, "stable_baselines3"),
    "sbx-rl": partial(_train_like_sb3, "sbx"),
    "rltools": rltools,
    "agilerl": agilerl,
    "benchmarl": benchmarl,
}
