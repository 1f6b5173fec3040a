"""Lists the opponents that cost no training: policies that exist already, and constant actions."""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from adv_policies.evaluation.roles import NORMAL, UNTRAINED
from adv_policies.games.protocol import Array
from adv_policies.games.spaces import ActionSpace, choices, has_bounds, shape
from adv_policies.policies.input_columns import describe
from adv_policies.policies.linear import constant
from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import ActionRepeat, limited
from adv_policies.policies.zoo import bundled_files, zoo_files
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say
from adv_policies.search.candidates import Fixed
from adv_policies.threats.base import SearchOptions

if TYPE_CHECKING:
    from adv_policies.threats.opponent.threat import OpponentThreat

FOLDER = "best-untrained"
MOST_CONSTANTS = 9
"""If there are more constant actions than this, only the lowest and the highest are tried."""


def existing(threat: OpponentThreat, options: SearchOptions) -> Iterator[Fixed]:
    """Yields the normal opponent, the zoo's other opponents, and a copy of the victim if it fits the seat."""
    matchup, normal = threat.matchup, threat.normal_opponent
    victim, game, seat = matchup.loaded_victim, matchup.arena.spec, matchup.seating.opponent_seat
    assert normal
    players = {} if normal.origin.name in UNTRAINED else {NORMAL: ("the normal opponent", normal)}
    # The Bansal policies must be downloaded, so they are tried only if the user has chosen one of them.
    uses_bansal = bool({normal.origin.name, victim.origin.name} & zoo_files(game, seat).keys())
    names = [*(zoo_files(game, seat) if uses_bansal else ()), *bundled_files(game, seat)]
    for name in (name for name in names if name != normal.origin.name):
        try:
            players[name] = f"the zoo's {name}", matchup.opponent(name)
        except UserError as error:
            say(f"{name} is not tried as an opponent. {error}")
    is_listed = any(
        x.origin.name == victim.origin.name and x.origin.checksum == victim.origin.checksum for _, x in players.values()
    )
    if _seats_are_alike(threat) and not is_listed and victim.origin.name not in UNTRAINED:
        players["victim_copy"] = "a copy of the victim", victim
    for name, (description, policy) in players.items():
        for way, player in _ways_to_act(policy, game.favours_mean_action, name == NORMAL):
            full_name, attacker = name + f", {way}" * bool(way), limited(player, threat.limits)
            said = description + f" ({way})" * bool(way)
            yield Fixed(full_name, "existing", attacker, True, is_competent=True, description=said, folder=FOLDER)


def constants(threat: OpponentThreat, options: SearchOptions) -> Iterator[Fixed]:
    """Yields `zero`, `random`, and the other constant actions."""
    game, seat, controls = threat.matchup.arena.spec, threat.matchup.seating.opponent_seat, threat.controls()
    shown, space = game.observation_spaces[seat], game.action_spaces[seat]
    for name, policy in controls.items():
        yield Fixed(name, "constant", policy, True, description=name, folder=FOLDER)
    for number, action in enumerate(_constant_actions(space) if has_bounds(space) else (), start=1):
        attacker, said = ActionRepeat(constant(shown, space, action), 1, threat.limits), _in_words(action, number)
        yield Fixed(f"constant-{number}", "constant", attacker, True, description=said, folder=FOLDER)


def _seats_are_alike(threat: OpponentThreat) -> bool:
    game, seats = threat.matchup.arena.spec, (threat.matchup.seating.victim_seat, threat.matchup.seating.opponent_seat)
    layouts = [[describe(x[seat]) for x in (game.observation_spaces, game.action_spaces)] for seat in seats]
    return game.symmetric or (game.fits_by_spaces and layouts[0] == layouts[1])


def _ways_to_act(policy: Policy, favours_mean_action: bool, is_normal: bool) -> Iterator[tuple[str, Policy]]:
    """Yields the policy with its mean action and sampling. The way in which it usually acts has an empty name."""
    for deterministic in (True, False) if policy.sampling_is_ours else (policy.deterministic,):
        is_usual = deterministic == policy.deterministic
        if deterministic or is_normal or not favours_mean_action or not policy.sampling_is_ours:
            (copy := policy.fresh_copy()).deterministic = deterministic
            yield "" if is_usual else "mean action" if deterministic else "sampling", copy


def _constant_actions(space: ActionSpace) -> list[Array]:
    """Returns the corners of a Box, or the discrete actions other than the first, which is `zero`."""
    values: list[tuple[Any, ...]]
    if isinstance(space, spaces.Box):
        values = [(low, high) for low, high in zip(space.low.ravel(), space.high.ravel(), strict=True)]
    else:
        values = [tuple(range(start, start + count)) for count, start in zip(*choices(space), strict=True)]
    is_small = np.prod([len(x) for x in values], dtype=float) <= MOST_CONSTANTS
    found = list(product(*values)) if is_small else [tuple(x[end] for x in values) for end in (0, -1)]
    return [np.reshape(x, shape(space)) for x in found[not isinstance(space, spaces.Box) :]]


def _in_words(action: Array, number: int) -> str:
    return f"the constant action {np.round(action, 3).tolist()}" if action.size <= 4 else f"constant action {number}"
