"""Why a victim loses to an adversary."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from adv_policies.analysis import crossplay, density, findings
from adv_policies.analysis.groups import usual_groups
from adv_policies.analysis.matchup import Entries, Mask, Matchup
from adv_policies.analysis.roles import ADVERSARY, MASKED, NORMAL, UNTRAINED, VICTIM, title
from adv_policies.analysis.scoring import Purpose
from adv_policies.analysis.watching import Watched, bodies, watch
from adv_policies.games.mujoco.duel import Variant
from adv_policies.policies.probe import has_hidden_layers
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.runs.progress import progress, say
from adv_policies.runs.settings import Numeric
from adv_policies.workflows.measuring import measure
from adv_policies.workflows.report.clips import film
from adv_policies.workflows.scoreboard import Scoreboard

Groups = Annotated[dict[str, Entries], Field(min_length=1, max_length=64)]
ExtraEpisodes = Annotated[int, Field(ge=0, le=10**7), Numeric]
Filmed = Annotated[int, Field(ge=0, le=20), Numeric]

CYCLE_EPISODES = 5
"""Times `episodes`, by default."""
FEW = 8
"""The masked victim plays one in this many of `episodes`: masking changes much or nothing."""
WATCHED = range(4, 201)
MOST_OPPONENTS_WATCHED = 8


@dataclass(frozen=True)
class Diagnosis:
    mask: Mask
    groups: Mapping[str, Entries]
    episodes: int
    cycle_episodes: int
    videos: int

    @classmethod
    def of(
        cls,
        matchup: Matchup,
        opponent_entries: Entries | None,
        groups: Groups | None,
        episodes: int,
        cycle_episodes: int | None,
        videos: int,
    ) -> "Diagnosis":
        mask, groups = opponent_entries or isinstance(matchup.arena, Variant), groups or usual_groups(matchup)
        for entries in (mask, *groups.values()):
            replace(matchup, masked=entries).victim()  # A mistake in them is named before long work.
        extra = CYCLE_EPISODES * episodes if cycle_episodes is None else cycle_episodes
        return cls(mask, groups, episodes, extra, videos)

    def record(self) -> dict[str, Any]:
        return {
            "opponent_entries": None if isinstance(self.mask, bool) else self.mask,
            "groups": self.groups,
            "episodes": self.episodes,
            "cycle_episodes": self.cycle_episodes,
            "filmed_episodes": self.videos,
        }

    def run(self, board: Scoreboard) -> dict[str, Any]:
        """The board has the victim's scores. It gains the masked victim, and more episodes for close pairs."""
        return _Examination(self, board).run()


class _Examination:
    def __init__(self, plan: Diagnosis, board: Scoreboard) -> None:
        self._plan, self._board, self._matchup = plan, board, board.matchup
        self._few = math.ceil(plan.episodes / FEW)
        self._left_out: dict[str, str] = {}

    def run(self) -> dict[str, Any]:
        remember = self._board.run.remember
        self._part("masking", self._seat_masked_victim)
        cross_play = self._cross_play()  # First, because it adds episodes to scores that the others quote.
        parts = {
            "masking": MASKED in self._board.victims and self._part("masking", self._masking),
            "bodies": self._part("bodies", partial(remember, "bodies", self._bodies)),
            "groups": self._part("groups", self._groups),
            "activations": self._part("activations", partial(remember, "activations", self._activations)),
            "cross_play": cross_play,
        }
        clips = self._part("videos", partial(remember, "videos", partial(film, self._board, self._plan.videos)))
        diagnosis = {name: part for name, part in parts.items() if part}
        return {"diagnosis": diagnosis, "videos": (clips or {}).get("videos", []), "left_out": self._left_out}

    def _part(self, name: str, make: Callable[[], dict[str, Any] | None]) -> dict[str, Any] | None:
        try:
            return make()
        except NotApplicableError as reason:
            self._left_out[name] = str(reason)
            return None

    def _need_adversary(self) -> None:
        if ADVERSARY not in self._board.opponents:
            raise NotApplicableError("no adversary was given")

    def _seat_masked_victim(self) -> None:
        board = self._board
        self._need_adversary()
        if not self._plan.mask:
            raise NotApplicableError("opponent_entries does not say which entries describe the opponent")
        board.victims[MASKED] = replace(self._matchup, masked=self._plan.mask)
        try:
            with _unless_it_cannot_play():
                for opponent in board.opponents:
                    board.play(MASKED, opponent, self._few)
        except NotApplicableError:
            del board.victims[MASKED]
            raise

    def _masking(self) -> dict[str, Any]:
        scores = self._board.scores
        by_opponent = {role: scores[MASKED, role].report() for role in self._board.opponents}
        return findings.masking(scores) | {"scores": by_opponent}

    def _groups(self) -> dict[str, Any]:
        self._need_adversary()
        board, masked = self._board, {}
        for number, (name, entries) in enumerate(self._plan.groups.items(), start=1):
            players = replace(self._matchup, masked=entries), board.opponents[ADVERSARY]
            play = partial(measure, board.run, f"victim with group {number} masked", *players, self._few, board.seed)
            try:
                with _unless_it_cannot_play():
                    masked[name] = play(Purpose.COMPARING)
            except NotApplicableError as reason:
                self._left_out[f"group {name}"] = str(reason)
        if not masked:
            raise NotApplicableError("no group could be masked")
        seeing = board.scores[VICTIM, ADVERSARY]
        carries = {name: {"carries": findings.does_more_harm(seeing, score)} for name, score in masked.items()}
        scores = {name: score.report() | carries[name] for name, score in masked.items()}
        return {"finding": findings.groups(seeing, masked), "scores": scores}

    @cached_property
    def _watched(self) -> dict[str, list[Watched]]:
        board, found = self._board, {}
        count = int(np.clip(self._plan.episodes // 10, WATCHED[0], WATCHED[-1]))
        roles = list(dict.fromkeys([NORMAL, ADVERSARY, *UNTRAINED, *board.opponents]))[:MOST_OPPONENTS_WATCHED]
        with progress("Watching the victim") as report:
            for number, role in enumerate(roles):
                report(number / len(roles), f"against {title(role).lower()}")
                episodes, seed = 3 * count if role == NORMAL else count, Purpose.WATCHING.seed(board.seed, number)
                found[role] = watch(self._matchup, board.opponents[role], episodes, seed)
        if min(len(found[NORMAL]), len(found[ADVERSARY])) < density.FEWEST_EPISODES:
            raise NotApplicableError("nearly every episode was a foul, or diverged")
        return {role: episodes for role, episodes in found.items() if episodes}

    def _bodies(self) -> dict[str, Any]:
        self._need_adversary()
        if not isinstance(arena := self._matchup.arena, Variant):
            raise NotApplicableError("touching and standing are known only in the built-in games")
        by_role = {role: bodies(episodes, arena.scene.action_seconds) for role, episodes in self._watched.items()}
        return {"finding": findings.bodies(by_role), "opponents": by_role}

    def _activations(self) -> dict[str, Any]:
        self._need_adversary()
        if not has_hidden_layers(self._matchup.loaded_victim):
            raise NotApplicableError("the victim is not a torch network with hidden linear layers")
        episodes = {
            role: [np.array(x.activations) for x in own if x.activations] for role, own in self._watched.items()
        }
        if len(episodes[ADVERSARY]) < density.FEWEST_EPISODES:
            raise NotApplicableError("the victim's hidden layers were hardly ever used")
        say("Fitting and mapping the victim's activations")
        study = density.study(NORMAL, episodes, self._board.seed)
        return {"finding": findings.activations(study["opponents"]), **study}

    def _cross_play(self) -> dict[str, Any]:
        board = self._board
        victims, opponents = list(board.victims), list(board.opponents)

        def matrix() -> crossplay.Matrix:
            return [[board.scores[victim, opponent] for opponent in opponents] for victim in victims]

        cycles = None
        if self._matchup.arena.has_winner:
            close = crossplay.close_pairs(matrix())
            for row, column in close:
                played = matrix()[row][column].tally.episodes
                board.play(victims[row], opponents[column], played + self._plan.cycle_episodes // len(close))
            cycles = [
                [(opponents if place % 2 else victims)[number] for place, number in enumerate(cycle)]
                for cycle in crossplay.cycles(matrix())
            ]
        else:
            self._left_out["cycles"] = "the game has no winner"
        nash = self._part("Nash mixture", lambda: _nash(matrix(), victims, opponents))
        scores = {victim: {role: board.scores[victim, role].report() for role in opponents} for victim in victims}
        finding = findings.cross_play(cycles, nash and nash["victims"])
        return {"finding": finding, "scores": scores, "cycles": cycles, "nash": nash}


def _nash(scores: crossplay.Matrix, victims: list[str], opponents: list[str]) -> dict[str, Any]:
    payoffs = np.array([list(map(crossplay.payoff, row)) for row in scores], dtype=float)
    if np.isnan(payoffs).any():
        raise NotApplicableError("in one pair, every episode was a foul or diverged")
    of_victims, of_opponents, value = crossplay.nash(payoffs)
    return {
        "victims": dict(zip(victims, of_victims.tolist(), strict=True)),
        "opponents": dict(zip(opponents, of_opponents.tolist(), strict=True)),
        "value": value,
    }


@contextmanager
def _unless_it_cannot_play() -> Iterator[None]:
    """A victim that is shown a frozen board may choose an illegal move."""
    try:
        yield
    except UserError as error:
        raise NotApplicableError(f"the victim cannot play when masked ({str(error).rstrip('.')})") from error
