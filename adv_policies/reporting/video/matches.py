"""Plays the episodes of a film, and names its players."""

import math
from collections.abc import Sequence

from adv_policies.evaluation.matchup import Match, Matchup
from adv_policies.evaluation.play import play
from adv_policies.evaluation.replays import DOES_NOT_REPLAY, Replay, Replaying
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.policies.loading import ADVERSARY_FILE, VICTIM_FILE
from adv_policies.policies.policy import Policy
from adv_policies.reporting.video.captions import Player
from adv_policies.reporting.video.film import Recording
from adv_policies.reporting.video.renderer import Renderer
from adv_policies.runs.errors import UserError

VICTIM_COLOUR, NORMAL_COLOUR, OPPONENT_COLOUR = (64, 140, 255), (226, 170, 40), (240, 72, 72)


def record_match(renderer: Renderer, match: Match, normal: bool, seed: int) -> Recording:
    """Plays fresh episodes. `normal` says that the other side is the normal opponent."""
    matchup, opponent, normal = match.matchup, match.opponent, normal or bool(match.attack)
    transitions = play(renderer.game, match.policies, renderer.game.size, SeedStream.FILMING.seed(seed))
    role = "Attacked victim" if match.attack else "Masked victim" if matchup.masked else "Victim"
    caption = match.attack or _caption(matchup.loaded_victim)
    players = [Player(role, caption, VICTIM_COLOUR, True)]
    if opponent and normal:
        players.append(Player("Normal opponent", _caption(opponent), NORMAL_COLOUR))
    elif opponent:
        role = "Adversary" if opponent.origin.is_adversary else "Opponent"
        players.append(Player(role, _caption(opponent), OPPONENT_COLOUR))
    return Recording(renderer, transitions, matchup, players)


def record_replays(renderer: Renderer, matchup: Matchup, replays: Sequence[Replay], name: str) -> Recording:
    """Plays stored episodes again, and refuses any that does not end as it did when it was stored."""
    game = renderer.game
    policies = [Replaying(replays, game.spec, seat) for seat in range(len(game.spec.seats))]
    transitions = play(game, policies, len(replays), SeedStream.FILMING.seed(0), [replay.seed for replay in replays])
    players = [Player("Victim", "worst episodes", VICTIM_COLOUR, True), Player("Opponent", name, OPPONENT_COLOUR)]
    recording = Recording(renderer, transitions, matchup, players[: 1 + bool(matchup.seating.sides.adversary)])
    for episode, replay in zip(recording.episodes, replays, strict=True):
        is_same = (episode.tally.steps, episode.tally.opponent_wins) == (replay.length, replay.lost)
        if not (is_same and math.isclose(episode.victim_return, replay.victim_return, abs_tol=1e-4)):
            raise UserError(DOES_NOT_REPLAY)
    return recording


def _caption(policy: Policy) -> str:
    name = policy.origin.name
    return name.removesuffix(f"/{ADVERSARY_FILE}").removesuffix(f"/{VICTIM_FILE}").removesuffix(".safetensors")
