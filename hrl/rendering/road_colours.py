"""The colours of traffic, which videos and time-space diagrams share."""

from collections.abc import Mapping
from typing import NamedTuple

from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap

from hrl.envs.traffic.geometry import Link

# From the most permissive to the least.
SIGNAL_COLOURS = {"green": "#12a537", "yellow": "#ffc400", "red": "#e31a1c", "off": "#8c8c8c"}
_SIGNALS = {
    **dict.fromkeys("Ggs", "green"),
    **dict.fromkeys("Yy", "yellow"),
    **dict.fromkeys("ru", "red"),
}


class Palette(NamedTuple):
    """The colours of vehicles."""

    speed: Colormap
    automated: str


# Without its palest yellow, which is lost on white.
_VIRIDIS = ListedColormap(colormaps["viridis"](range(236)))
_BLUES = LinearSegmentedColormap.from_list("speed", ["#10061f", "#4b2991", "#2f7ed8", "#5fd8f0"])


def palette(has_lights: bool) -> Palette:
    """Where there are traffic lights, red, yellow and green are left to them."""
    return Palette(_BLUES, "#f032e6") if has_lights else Palette(_VIRIDIS, "#d62728")


def signal(link: Link, light_states: Mapping[str, str]) -> str:
    """What a link's light shows, as a key of `SIGNAL_COLOURS`."""
    return _SIGNALS.get(light_states.get(link.light, "")[link.signal : link.signal + 1], "off")
