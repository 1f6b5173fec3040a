"""Splits a victim's observation into the groups that a diagnosis masks in turn, unless the user names others."""

import numpy as np
from gymnasium import spaces

from adv_policies.evaluation.matchup import Matchup
from adv_policies.games.entries import Entries
from adv_policies.games.spaces import MASK_KEY, keys

MOST_GROUPS = 8


def usual_groups(matchup: Matchup) -> dict[str, Entries]:
    """Returns the parts of the opponent's body in a built-in game, the keys of a Dict, or else equal ranges."""
    if bodies := matchup.arena.bodies:
        return {f"the opponent's {part}": (part,) for part in bodies.opponent_parts()}
    space = matchup.loaded_victim.observation_space
    if names := [key for key in keys(space) if key != MASK_KEY]:
        return {name: (name,) for name in names}
    size = spaces.flatdim(space)
    # Part of a one-hot code cannot be frozen without the rest.
    count = min(size, MOST_GROUPS) if isinstance(space, spaces.Box | spaces.MultiBinary) else 1
    ranges = [f"{x[0]}:{x[-1] + 1}" if len(x) > 1 else f"{x[0]}" for x in np.array_split(np.arange(size), count)]
    return {f"{'entries' if ':' in text else 'entry'} {text}": (text,) for text in ranges}
