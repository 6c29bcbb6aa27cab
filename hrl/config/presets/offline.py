"""The presets for recorded data. docs/offline.md explains their values."""

from hrl.config.presets import plan
from hrl.config.presets.rows import ByLevel, Preset, Traits, Values


def _lasting(updates: int, evaluations: int = 4) -> Values:
    return {
        "total_steps": updates,
        "evaluate": True,
        "nb_eval_episodes": 5,
        "nb_final_eval_episodes": 50,
        "log_interval": updates // 20,
        "eval_interval": updates // evaluations,
        "save_interval": updates // evaluations,
    }


def _has_goals(traits: Traits) -> bool:
    return traits.goal and not traits.one_task


def _rewarded(traits: Traits, _: str) -> Values:
    if _has_goals(traits):
        return {}
    # Normalised returns are about 5, where those of the paper's tasks are about 100.
    return {"normalize_returns": True, "awr_temperature": 60.0, "expectile": 0.7}


def _worker(traits: Traits, _: str) -> Values:
    if plan.is_simple(traits):
        return {**_lasting(10_000, 2), "layers": [64, 64], **plan.hinted(traits)}
    # A gait has to stay close to the recorded one, and a fall costs more over a longer horizon.
    return {**_lasting(60_000), **plan.hinted(traits), "gamma": 0.98, "awr_temperature": 0.3}


def _published_goals(traits: Traits, _: str) -> Values:
    return {"actor_random_goal_rate": 0.0} if _has_goals(traits) else {}


_WORKER = {"goal_encoding": "direction", "actor_random_goal_rate": 0.0}
_HIQL = {**_lasting(60_000), "goal_encoding": ByLevel("offset", "plain")}
_OFFLINE = {"GCBC": _lasting(40_000), "IQL": _lasting(60_000), "HIQL": _HIQL}

# OGBench's reference implementations (Park et al., arXiv:2410.20092), for its ant's navigate data.
_PUBLISHED = {
    **_lasting(1_000_000, 10),
    "nb_eval_episodes": 50,
    "normalize_observations": False,
    "layers": [512, 512, 512],
    "act_fun": "gelu",
    "batch_size": 1024,
    "actor_lr": 3e-4,
    "final_lr_scale": 1.0,
    "actor_average_rate": 0.0,
}
_PUBLISHED_VALUES = _PUBLISHED | {"critic_lr": 3e-4, "tau": 0.005}
_OGBENCH = {
    "GCBC": _PUBLISHED,
    "IQL": _PUBLISHED_VALUES | {"actor_loss": "ddpg_bc"},
    "HIQL": _PUBLISHED_VALUES,
}

ROWS = [
    plan.PLAN._replace(
        values={"IQL": _WORKER | {"gamma": 0.95, "expectile": 0.7}, "GCBC": _WORKER},
        fitted=_worker,
    ),
    Preset("offline", None, _OFFLINE, unasked=True, fitted=_rewarded),
    Preset("ogbench", None, _OGBENCH, fitted=_published_goals),
]
