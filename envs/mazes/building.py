"""The walls, platforms and blocks of a maze, in MuJoCo."""

from xml.etree.ElementTree import Element

from hrl.envs.mazes.layout import CHASM, FALL, MARKS, PUSH, WALL, Maze
from hrl.envs.robots.robot import add, add_box, amend, world_of

_BLOCK_COLOUR = (0.9, 0.1, 0.1, 1)
_PLATFORM_COLOUR = (0.55, 0.55, 0.55, 1)
_SLIDE = {"type": "slide", "armature": 0, "damping": 0, "margin": 0.01}
_BLOCK_WIDTH = 0.99  # of a cell; at the full width, it rubs against the walls on both sides
_HEADROOM = 0.1  # with none, its joint's limit presses a falling block down, and it jams


def build(maze: Maze, description: Element) -> None:
    """Add `maze` to the description of a robot. Wall number k is the geom `wall<k>`."""
    world, half, level = world_of(description), maze.cell_size / 2, maze.ground_level
    half_height = maze.wall_height / 2
    cell = (half, half, half_height)
    for number, (x, y) in enumerate(maze.centres(WALL)):
        add_box(world, (x, y, level + half_height), cell, name=f"wall{number}")
    if level:
        for x, y in maze.centres(MARKS.replace(CHASM, "")):
            add_box(world, (x, y, half_height), cell, rgba=_PLATFORM_COLOUR)
    if maze.has(PUSH + FALL):  # soft contacts would let a leg sink into so light a block
        amend(description, "default/geom", solimp=(0.995, 0.995, 0.01))

    def block(x: float, y: float, mass: float) -> Element:
        body = add(world, "body", pos=(x, y, level + half_height))
        size = (_BLOCK_WIDTH * half, _BLOCK_WIDTH * half, half_height)
        add_box(body, (0, 0, 0), size, mass=mass, rgba=_BLOCK_COLOUR)
        return body

    for x, y in maze.centres(PUSH):
        body = block(x, y, mass=0.0002)
        add(body, "joint", axis=(1, 0, 0), limited="false", **_SLIDE)
        add(body, "joint", axis=(0, 1, 0), limited="false", **_SLIDE)
    for x, y in maze.centres(FALL):
        body = block(x, y, mass=0.001)
        add(body, "joint", axis=(0, 1, 0), range=(-maze.cell_size, maze.cell_size), **_SLIDE)
        add(body, "joint", axis=(0, 0, 1), range=(-level, _HEADROOM), **_SLIDE)
