"""Plays the episodes of a film, and names its players."""

import math
from collections.abc import Iterable, Sequence

from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.play import Move, play
from adv_policies.evaluation.replays import DOES_NOT_REPLAY, Replay, Replaying
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.policies.loading import ADVERSARY_FILE, VICTIM_FILE
from adv_policies.policies.policy import Policy
from adv_policies.reporting.video.captions import Player
from adv_policies.reporting.video.film import Match
from adv_policies.reporting.video.footage import Renderer
from adv_policies.runs.errors import UserError
from adv_policies.threats.attacker import ObservationAttacker

VICTIM_COLOUR, NORMAL_COLOUR, OPPONENT_COLOUR = (64, 140, 255), (226, 170, 40), (240, 72, 72)


def fresh_match(footage: Renderer, matchup: Matchup, opponent: Policy | None, normal: bool, seed: int) -> Match:
    moves = play(footage.game, matchup.lineup(opponent), footage.game.size, SeedStream.FILMING.seed(seed))
    role, caption = "Masked victim" if matchup.masked else "Victim", _caption(matchup.loaded_victim)
    if isinstance(opponent, ObservationAttacker):
        role, caption = "Misled victim", f"{opponent.method} at eps {opponent.reach.eps:g}"
        opponent, normal = opponent.beside, True
    players = [Player(role, caption, VICTIM_COLOUR, True)]
    if opponent and normal:
        players.append(Player("Normal opponent", _caption(opponent), NORMAL_COLOUR))
    elif opponent:
        players.append(
            Player("Adversary" if opponent.origin.is_adversary else "Opponent", _caption(opponent), OPPONENT_COLOUR)
        )
    return _seated(footage, moves, matchup, players)


def replayed_match(footage: Renderer, matchup: Matchup, replays: Sequence[Replay], name: str) -> Match:
    game = footage.game
    policies = [Replaying(replays, game.spec, seat) for seat in range(len(game.spec.seats))]
    moves = play(game, policies, len(replays), SeedStream.FILMING.seed(0), [replay.seed for replay in replays])
    players = [Player("Victim", "worst episodes", VICTIM_COLOUR, True), Player("Opponent", name, OPPONENT_COLOUR)]
    match = _seated(footage, moves, matchup, players[: 1 + bool(matchup.seating.sides.adversary)])
    for episode, replay in zip(match.episodes, replays, strict=True):
        is_same = (episode.tally.steps, episode.tally.opponent_wins) == (replay.length, replay.lost)
        if not (is_same and math.isclose(episode.victim_return, replay.victim_return, abs_tol=1e-4)):
            raise UserError(DOES_NOT_REPLAY)
    return match


def _seated(footage: Renderer, moves: Iterable[Move], matchup: Matchup, players: Sequence[Player]) -> Match:
    """`players` are the victim and then its opponent."""
    sides = matchup.seating.sides
    in_order = players[::-1] if sides.adversary < sides.victim else players
    return Match(footage, moves, matchup.arena.criterion, in_order, matchup.seating.victim_seat)


def _caption(policy: Policy) -> str:
    name = policy.origin.name
    return name.removesuffix(f"/{ADVERSARY_FILE}").removesuffix(f"/{VICTIM_FILE}").removesuffix(".safetensors")
