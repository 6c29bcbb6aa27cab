"""The command `hrl envs`."""

from collections.abc import Sequence

from hrl.cli.parser import Parser
from hrl.errors import UserError, did_you_mean

_TEAM = "multiagent-"
_OTHER_FORMS = {
    "Pendulum-v1, my_module:MyEnv-v0": "a registered Gymnasium environment",
    "my_module:make_env": "a function or class that returns an environment",
    "pettingzoo:mpe2.simple_spread_v4": "a PettingZoo module with parallel_env",
    "lbforaging:Foraging-8x8-2p-2f-v3": "a team by EPyMARL's convention; also rware:ID",
    "mamujoco:HalfCheetah-2x3": "a robot of MaMuJoCo, and its division into agents",
    "vmas:balance": "a scenario of VMAS",
    "ogbench:antmaze-large-v0": "an online environment of OGBench",
    "sumo:my.sumocfg": "automated vehicles on your own road",
    "sumo-rl:2x2grid": "signal control on a network of sumo-rl",
    "sumo-rl:my.net.xml,my.rou.xml": "signal control on your own network",
    "sumo-rl:my.sumocfg": "signal control on your own SUMO configuration",
}


def command(words: Sequence[str], prog: str | None) -> None:
    """List the built-in names, and the other ways to name an environment."""
    parser = Parser(
        prog=prog,
        description="List the built-in environments, and the ways to name other environments.",
    )
    parser.add_argument(
        "word",
        nargs="?",
        default="",
        metavar="WORD",
        help="List only the lines that contain this word.",
    )
    word = parser.parse_args(words).word.lower()
    from hrl.envs.registry import descriptions  # after `--help`, which must load no Gymnasium

    known, tasks = descriptions(), {}
    for name, text in known.items():
        if not (name.startswith(_TEAM) and name.removeprefix(_TEAM) in known):
            tasks[f"[{_TEAM}]{name}" if _TEAM + name in known else name] = text
    width = max(map(len, tasks | _OTHER_FORMS))
    sections = []
    for title, rows in {
        f"Built-in tasks. With {_TEAM}, each automated vehicle or light is an agent:": tasks,
        "Other environments, which `hrl check ENV` can test:": _OTHER_FORMS,
    }.items():
        lines = [f"  {name:<{width}}  {text}" for name, text in rows.items()]
        if found := [line for line in lines if word in line.lower().replace("]", "")]:
            sections.append("\n".join([title, *found]))
    if not sections:
        raise UserError(f"no environment matches {word!r}{did_you_mean(word, known)}; leave it out")
    print("\n\n".join(sections))
