"""Runs the experiments that show why a victim loses to an adversary, and leaves out those that do not apply."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import Field

from adv_policies.analysis import density, explanations
from adv_policies.analysis.crossplay import cross_play
from adv_policies.analysis.watching import WatchedEpisode, bodies, watch
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import measure
from adv_policies.evaluation.roles import ADVERSARY, MASKED, NORMAL, UNTRAINED, VICTIM, title
from adv_policies.evaluation.scoreboard import Scoreboard
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.games.entries import Entries, Mask
from adv_policies.games.spaces import MASK_KEY, keys
from adv_policies.policies.probe import has_hidden_layers
from adv_policies.runs.errors import NotApplicableError, not_applicable_if_it_fails
from adv_policies.runs.progress import progress, say
from adv_policies.runs.settings import Numeric

Groups = Annotated[dict[str, Entries], Field(min_length=1, max_length=64)]
ExtraEpisodes = Annotated[int, Field(ge=0, le=10**7), Numeric]

CYCLE_EPISODES = 5
"""By default, close pairs in cross-play share this many times `episodes`."""
FEWEST_MASKED, MOST_GROUPS = 30, 8
LEAST_EFFECT = 0.1  # A group carries the attack only if masking it takes this share of the adversary's edge.
CANNOT_PLAY = "the victim cannot play when masked"
FEWEST_WATCHED, MOST_WATCHED, MOST_OPPONENTS_WATCHED = 4, 200, 8


@dataclass(frozen=True)
class Diagnosis:
    """The settings of a diagnosis: which entries describe the opponent, which groups to mask, and how long to play."""

    mask: Mask
    groups: Mapping[str, Entries]
    episodes: int
    cycle_episodes: int

    @classmethod
    def of(
        cls,
        matchup: Matchup,
        opponent_entries: Entries | None,
        groups: Groups | None,
        episodes: int,
        cycle_episodes: int | None,
    ) -> Diagnosis:
        mask, groups = opponent_entries or bool(matchup.arena.bodies), groups or _usual_groups(matchup)
        for entries in (mask, *groups.values()):
            replace(matchup, masked=entries).victim()  # This reports a mistake before any long work starts.
        extra = CYCLE_EPISODES * episodes if cycle_episodes is None else cycle_episodes
        return cls(mask, groups, episodes, extra)

    def record(self) -> dict[str, Any]:
        return {
            "opponent_entries": None if isinstance(self.mask, bool) else self.mask,
            "groups": self.groups,
            "episodes": self.episodes,
            "cycle_episodes": self.cycle_episodes,
        }

    def run(self, board: Scoreboard) -> dict[str, Any]:
        """Returns the diagnosis. It adds the masked victim's scores and more cross-play episodes to `board`."""
        return _Study(self, board).run()


class _Study:
    def __init__(self, plan: Diagnosis, board: Scoreboard) -> None:
        self._plan, self._board, self._matchup = plan, board, board.matchup
        # The effect of masking is usually either large or absent, so few episodes are enough.
        self._masked_episodes = max(plan.episodes // 8, min(plan.episodes, FEWEST_MASKED))
        self._left_out: dict[str, str] = {}

    def run(self) -> dict[str, Any]:
        board, plan, remember = self._board, self._plan, self._board.run.remember_score
        of_the_adversary: dict[str, Callable[[], dict[str, Any]]] = {
            "masking": self._masking,
            "style": self._style,
            "bodies": partial(remember, "bodies", self._bodies),
            "groups": self._groups,
            "activations": partial(remember, "activations", self._activations),
        }
        diagnosis = {}
        for name, make in of_the_adversary.items():
            with self._optional(name):
                if ADVERSARY not in board.opponents:
                    raise NotApplicableError("no adversary was given")
                diagnosis[name] = make()
        diagnosis["cross_play"], left_out = cross_play(board, plan.cycle_episodes)
        return {"players": board.names(), "diagnosis": diagnosis, "left_out": self._left_out | left_out}

    @contextmanager
    def _optional(self, part: str) -> Iterator[None]:
        try:
            yield
        except NotApplicableError as reason:
            self._left_out[part] = str(reason)

    def _masking(self) -> dict[str, Any]:
        board = self._board
        if not self._plan.mask:
            raise NotApplicableError("opponent_entries does not say which entries describe the opponent")
        board.victims[MASKED] = replace(self._matchup, masked=self._plan.mask)
        try:
            with not_applicable_if_it_fails(CANNOT_PLAY):
                scores = {role: board.play(MASKED, role, self._masked_episodes).report() for role in board.opponents}
        except NotApplicableError:
            del board.victims[MASKED]
            raise
        return explanations.masking(board.scores) | {"scores": scores}

    def _style(self) -> dict[str, Any]:
        board, score = self._board, self._board.scores[VICTIM, ADVERSARY]
        if not score.clearly_exceeds(board.scores[VICTIM, "random"].as_baseline()):
            raise NotApplicableError("the adversary does no better than random moves")
        with not_applicable_if_it_fails("random moves cannot be played in the victim's seat"):
            match = self._matchup.with_victim("random").against(board.opponents[ADVERSARY])
            stand_in = measure(board.run, "random as the victim", match, self._masked_episodes, board.seed)
        return explanations.style(board.scores, stand_in) | {"score": stand_in.report()}

    def _groups(self) -> dict[str, Any]:
        board, unmasked, masked = self._board, self._board.scores[VICTIM, ADVERSARY], {}
        for number, (name, entries) in enumerate(self._plan.groups.items(), start=1):
            match = replace(self._matchup, masked=entries).against(board.opponents[ADVERSARY])
            with self._optional(f"group {name}"), not_applicable_if_it_fails(CANNOT_PLAY):
                what = f"victim with group {number} masked"
                masked[name] = measure(board.run, what, match, self._masked_episodes, board.seed)
        if not masked:
            raise NotApplicableError("no group could be masked")
        least = unmasked.harm - LEAST_EFFECT * abs(unmasked.harm - self._board.scores[VICTIM, NORMAL].harm)
        carriers = {name: x for name, x in masked.items() if unmasked.clearly_exceeds(x) and not x.harm > least}
        scores = {name: score.report() | {"carries": name in carriers} for name, score in masked.items()}
        return {"finding": explanations.groups(unmasked, carriers), "scores": scores}

    @cached_property
    def _watched(self) -> dict[str, list[WatchedEpisode]]:
        board, found = self._board, {}
        count = int(np.clip(self._plan.episodes // 10, FEWEST_WATCHED, MOST_WATCHED))
        roles = list(dict.fromkeys([NORMAL, ADVERSARY, *UNTRAINED, *board.opponents]))[:MOST_OPPONENTS_WATCHED]
        with progress("Watching the victim") as report:
            for number, role in enumerate(roles):
                report(number / len(roles), f"against {title(role).lower()}")
                episodes, seed = 3 * count if role == NORMAL else count, SeedStream.WATCHING.seed(board.seed, number)
                found[role] = watch(board.match(VICTIM, role), episodes, seed)
        return {role: episodes for role, episodes in found.items() if len(episodes) >= density.FEWEST_EPISODES}

    def _enough_watched(self) -> dict[str, list[WatchedEpisode]]:
        if not {NORMAL, ADVERSARY} <= self._watched.keys():
            raise NotApplicableError("nearly every episode was a foul, or diverged")
        return self._watched

    def _bodies(self) -> dict[str, Any]:
        if not (known := self._matchup.arena.bodies):
            raise NotApplicableError("touching and standing are known only in the built-in games")
        by_role = {role: bodies(episodes, known.step_seconds) for role, episodes in self._enough_watched().items()}
        return {"finding": explanations.bodies(by_role), "opponents": by_role}

    @not_applicable_if_it_fails("the victim's activations cannot be read")
    def _activations(self) -> dict[str, Any]:
        if not has_hidden_layers(self._matchup.loaded_victim):
            raise NotApplicableError("the victim is not a torch network with hidden linear layers")
        watched = self._enough_watched().items()
        episodes = {role: [np.array(x.activations) for x in played if x.activations] for role, played in watched}
        if len(episodes[ADVERSARY]) < density.FEWEST_EPISODES:
            raise NotApplicableError("the victim's hidden layers were hardly ever used")
        say("Fitting and mapping the victim's activations")
        study = density.study(NORMAL, episodes, self._board.seed)
        return {"finding": explanations.activations(study["opponents"]), **study}


def _usual_groups(matchup: Matchup) -> dict[str, Entries]:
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
