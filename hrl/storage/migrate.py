"""Stored files of older formats, read as the current one. No other module knows an older format.

Nothing here writes to a disk. Each function takes a file's freshly read content, which it may
change, and gives what this release would store.
"""

import json
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hrl.errors import UserError
from hrl.storage.files import json_bytes, without_addresses

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 6  # of run.json and of checkpoints

# Up to format 2, these were the default horizons whatever the size of the maze.
_MAZE_HORIZONS = {
    **dict.fromkeys(("AntMaze", "AntMazeSmall", "AntPush", "AntFall", "AntFourRooms"), 500),
    **dict.fromkeys(("PointMaze", "PointMazeSmall"), 200),
    **dict.fromkeys(("HumanoidMaze", "HumanoidMazeXY"), 1000),
    "ImageAntMaze": 500,
}

Tensors = Mapping[str, Mapping[str, "Tensor"]]


def run_record(data: Mapping[str, Any], file: Path) -> dict[str, Any]:
    """The content of the `run.json` at `file`. Its `format_version` stays the stored one."""
    record = dict(data)
    if (version := check_version(data, file)) == 1:
        record.setdefault("files", _files_of_format_1(file.parent))
        record.setdefault("source_files", None)  # they were not hashed
        if isinstance(record.get("policy_kwargs"), dict):
            _settings_of_format_1(record["policy_kwargs"])
    if version <= 2 and isinstance(record.get("loop"), dict):
        _horizon_of_format_2(str(record.get("env_name")), record["loop"])
    return record


def _horizon_of_format_2(env_name: str, loop: dict[str, Any]) -> None:
    """State the horizon of a run in a changed maze, whose default may be longer now."""
    given = loop.get("env_kwargs")
    if not isinstance(given, dict) or loop.get("horizon") or given.get("horizon"):
        return
    for name, horizon in _MAZE_HORIZONS.items():
        if env_name in (name, f"hrl/{name}-v0") and (given.get("maze") or given.get("cell_size")):
            loop["horizon"] = horizon


def _settings_of_format_1(policy_kwargs: dict[str, Any]) -> None:
    if "num_levels" in policy_kwargs and policy_kwargs.get("ignore_flat_channels"):
        policy_kwargs.setdefault("ignore_at_all_levels", True)


def _files_of_format_1(run: Path) -> list[str]:
    """Format 1 listed no files, so its logs are recognised by their names and first column."""

    def is_log(name: str) -> bool:
        if not (run / name).is_file():
            return False
        with (run / name).open("rb") as file:
            return b"total_step" in file.read(32)

    evaluations = takewhile(is_log, (f"eval_{number}.csv" for number in count()))
    others = [name for name in ("train.csv", "learning_curve.png") if (run / name).is_file()]
    return [*others, *evaluations]


def records_options(version: int, recorded: Any, env_kwargs: Any) -> bool:
    """Whether `recorded` is an older format's way to write these `env_kwargs`.

    Format 1 wrote an object's address in its text, and at first wrote an array as text too.
    """
    if version > 1:
        return False
    forms = [json_bytes(env_kwargs).decode()]
    try:
        forms += [json.dumps(env_kwargs, default=each) for each in (str, _list_or_text)]
    except TypeError:  # of keys that it could not write
        return False
    plain = [json.loads(without_addresses(text)) for text in (json.dumps(recorded), *forms)]
    return plain[0] in plain[1:]


def _list_or_text(value: Any) -> Any:
    """Format 1 wrote a data frame as text, even beside an array that it wrote as a list."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def checkpoint(
    description: Mapping[str, Any], tensors: Tensors, folder: Path
) -> tuple[dict[str, Any], Tensors]:
    """The `checkpoint.json` of `folder`, and whichever of its groups of tensors were read."""
    from hrl.storage.snapshots import pack, unpack  # which loads torch

    version = check_version(description, folder)
    description, tensors, is_old = dict(description), dict(tensors), version == 1
    if version <= 5:
        tensors = {name: _with_walls(group) for name, group in tensors.items()}
    if version <= 4:
        for task in _tasks_of(description):
            entries = task.get("action_bounds", [()])[0]
            if len(entries) > 1 and not task["action_dtype"].startswith("float"):
                task["one_head"] = True
    if version <= 3:
        for task in _tasks_of(description):
            if task.get("action_dtype") == "int64":  # as a traffic light's is
                task["sees_approaches"] = False
    if is_old and "policy_kwargs" in description:  # a supervised run has none
        _description_of_format_1(description)
    if is_old and "resume" in tensors:
        snapshot = unpack(tensors["resume"])
        if "policy" in snapshot:  # a supervised run has none
            _collector_of_format_1(snapshot["collector"])
            for policy in snapshot["policy"].get("members", [snapshot["policy"]]):
                _policy_of_format_1(policy)
            if world := snapshot["policy"].get("world"):
                _replay_of_format_1(world)
        tensors["resume"] = pack(snapshot)
    return description | {"format_version": FORMAT_VERSION}, tensors


def _with_walls(group: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Up to format 5, a planner's map knew nothing of the inside of its cells."""
    added: dict[str, Tensor] = {}
    for name in (name for name in group if name.endswith("method.map.keys")):
        walls, none = name.removesuffix("keys") + "walls.", group[name] * 0
        added |= {f"{walls}{x}": none.clone() for x in ("spanned", "touched")}
        added |= {f"{walls}divided": none.bool(), f"{walls}steps": none[:, 0].double()}
    return {**group, **added}


def _tasks_of(description: Mapping[str, Any]) -> list[dict[str, Any]]:
    if "roster" in description:
        return description["roster"]["tasks"]
    return [description["task"]] if "task" in description else []


def _description_of_format_1(description: dict[str, Any]) -> None:
    _settings_of_format_1(kwargs := description["policy_kwargs"])
    if kwargs.get("model_type") == "conv" or kwargs.get("ignore_image"):
        # Its settings said where the picture is, and the space was not asked.
        for task in _tasks_of(description):
            task["finds_pictures"] = False


def _collector_of_format_1(collector: dict[str, Any]) -> None:
    collector["globals"].setdefault("torch", [])
    if "journal" in collector:  # MAML has no open episodes
        collector.setdefault("unfinished", None)
        collector["journal"].setdefault("globals", None)


def _policy_of_format_1(policy: dict[str, Any]) -> None:
    policy.setdefault("endings", None)
    policy.setdefault("priorities", [None] * len(policy["levels"]))
    frontier = policy.pop("frontier", None)
    policy["method"] = {} if frontier is None else {"frontier_goals": frontier}
    policy["reported"] = [level.pop("reported") for level in policy["levels"]]
    for level in policy["levels"]:
        level.setdefault("optimisers", {})
    _replay_of_format_1(policy["replay"])


def _replay_of_format_1(replay: dict[str, Any]) -> None:
    for decisions in replay["decisions"]:
        decisions.setdefault("forgotten", 0)


def check_version(data: Mapping[str, Any], path: Path) -> int:
    """The `format_version` in `data`. Raises unless this release reads it."""
    version = data["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format version {version!r} and this hrl reads up to version "
            f"{FORMAT_VERSION}; upgrade hrl"
        )
    return version
