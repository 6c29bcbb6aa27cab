"""A user's own road with one traffic light, written to the working directory."""

from functools import cache
from pathlib import Path

from hrl.envs.traffic import files

DRIVING, SIGNALS = "sumo:my.sumocfg", "sumo-rl:my.sumocfg"
EAST, SOUTH = 'from="west" to="east"', 'from="north" to="south"'


@cache
def network(sidewalks):
    """Two one-way roads of 400 m cross at a light. West to east has two lanes for cars."""
    ends = {"w": (-200, 0), "e": (200, 0), "n": (0, 200), "s": (0, -200)}
    more = {"speed": 14} | ({"sidewalkWidth": 2} if sidewalks else {"disallow": "pedestrian"})
    elements = [
        files.node("J", 0, type="traffic_light"),
        *(files.node(name, *place) for name, place in ends.items()),
        files.edge("west", "w", "J", 200, numLanes=2, **more),
        files.edge("east", "J", "e", 200, numLanes=2, **more),
        files.edge("north", "n", "J", 200, **more),
        files.edge("south", "J", "s", 200, **more),
    ]
    return files.sumo_files(elements, {})["net-file"].read_bytes()


def road(routes, additions="", sidewalks=False, **options):
    Path("my.net.xml").write_bytes(network(sidewalks))
    Path("my.rou.xml").write_text(f"<routes>{routes}</routes>", encoding="utf-8")
    Path("my.add.xml").write_text(f"<additional>{additions}</additional>")
    inputs = {"net-file": "my.net.xml", "route-files": "my.rou.xml", "additional": "my.add.xml"}
    elements = (f'<{name} value="{value}"/>' for name, value in (inputs | options).items())
    Path("my.sumocfg").write_text(f"<configuration>{''.join(elements)}</configuration>")


def flow(name, more, way=EAST, inside=""):
    return f'<flow id="{name}" {way} departSpeed="max" {more}>{inside}</flow>'
