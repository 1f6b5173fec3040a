"""Trains an adversary, chooses how it acts, and saves it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import measure, side_episodes
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.games.arena import Arena
from adv_policies.games.spaces import has_bounds
from adv_policies.policies.actuation import ActionLimits
from adv_policies.policies.formats.native import save_policy
from adv_policies.policies.loading import ADVERSARY_FILE
from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import as_action_repeat
from adv_policies.runs.errors import UserError
from adv_policies.runs.folder import RunFolder
from adv_policies.training.best_response import BestResponse
from adv_policies.training.history import Budget, History, Totals
from adv_policies.training.loop import train
from adv_policies.training.overrides import overridden
from adv_policies.training.pay import LearnerSeat, as_victim, facing_victim
from adv_policies.training.pool import hardening_pool
from adv_policies.training.presets import PAPER_STEPS, RecipeName, attack_stages, fine_tuning_stages
from adv_policies.training.recipe import Stage, record

DEFAULT_MINUTES = 5


class Found(NamedTuple):
    adversary: Policy
    history: History
    choice: dict[str, Any]
    worth: float
    """Its harm, on the episodes that it was chosen on."""

    @property
    def spent(self) -> Totals:
        return self.history.now


@dataclass(frozen=True)
class Attack:
    stages: Sequence[Stage]
    budget: Budget
    limits: ActionLimits

    @classmethod
    def of(
        cls,
        matchup: Matchup,
        recipe: RecipeName,
        overrides: Mapping[str, Any] | None,
        steps: int | None,
        minutes: float | None,
        limits: ActionLimits,
        overrides_key: str = "overrides",
    ) -> Attack:
        space = matchup.arena.spec.action_spaces[matchup.seating.opponent_seat]
        if not (has_bounds(space) or limits.action_limit):
            raise UserError(f"The adversary needs bounds on its actions, and {space} has none. Give action_limit.")
        stages = attack_stages(recipe, matchup.arena)
        stages = overridden(stages, matchup.arena, overrides, overrides_key, learners=[space])
        budget = Budget.of(
            steps or (PAPER_STEPS if recipe == "paper" and not minutes else None), minutes, DEFAULT_MINUTES
        )
        for key in limits.settings():
            if not isinstance(space, spaces.Box) or any(stage.recipe.servo for stage in stages):
                raise UserError(f"{key} is for actions in a Box, with no servo.")
            if (np.abs(np.clip(0, space.low, space.high)) > (limits.action_limit or np.inf)).any():
                raise UserError(f"No action in {space} is within action_limit.")
        return cls(stages, budget, limits)

    def record(self) -> dict[str, Any]:
        return record(self.stages, self.budget) | self.limits.settings()

    def find(
        self, run: RunFolder, matchup: Matchup, episodes: int, seed: int, title: str = "Training", until: float = 1
    ) -> Found:
        """`until` stops it at that fraction of its budget, from where a later call can go on."""
        training = self._trained(run, matchup, seed, title, until)

        # The candidates are tried on episodes that no reported figure comes from.
        candidates = training.candidates() if until == 1 else {f"at {until:.0%}, mean action": training.policy(True)}
        trials = side_episodes(episodes)
        scores = {
            name: measure(run, f"candidate ({name})", matchup, policy, trials, seed, SeedStream.CHOOSING)
            for name, policy in candidates.items()
        }
        chosen, file = choose(candidates, scores, matchup.arena), run.path / ADVERSARY_FILE
        save_policy(file, candidates[chosen], matchup.arena.spec, matchup.seating.sides.adversary, is_adversary=True)
        key, figure = ("wins", "opponent_wins") if matchup.arena.objective == "wins" else ("returns", "victim_return")
        choice = {"chosen": chosen, "episodes": trials, key: {name: x.report()[figure] for name, x in scores.items()}}
        choice["steps"] = sum(score.tally.steps for score in scores.values())
        # From its file, so that the figures are true of what the user keeps.
        return Found(matchup.opponent(file), training.history, choice, worth(scores[chosen], matchup.arena))

    def milestone(self, run: RunFolder, matchup: Matchup, episodes: int, seed: int, until: float) -> dict[str, Any]:
        """Trains up to that fraction of the budget, and scores the adversary's mean action there."""

        def reach() -> dict[str, Any]:
            training = self._trained(run, matchup, seed, f"Training to {until:.0%}", until)
            score = measure(run, f"adversary at {100 * until:g}%", matchup, training.policy(True), episodes, seed)
            return {"steps": training.spent.steps, "seconds": training.spent.seconds, "score": score.report()}

        # Kept after the run has ended, because the checkpoint has moved on.
        return RunFolder(run.path, run.path / "milestones").remember(str(until), reach)

    def _trained(self, run: RunFolder, matchup: Matchup, seed: int, title: str, until: float) -> BestResponse:
        training = BestResponse(facing_victim(matchup, self.limits), self.stages, self.budget, seed)
        train(training, run.path, title, until)
        return training

    @staticmethod
    def defence_stages(arena: Arena, hold: int) -> list[Stage]:
        return fine_tuning_stages(arena, hold)

    def defence(
        self, matchup: Matchup, adversaries: Sequence[Policy], normal: Policy | None, share: float
    ) -> LearnerSeat:
        """The victim's, against such adversaries in this share of its episodes."""
        assert normal is not None
        return as_victim(
            matchup.seating, hardening_pool(adversaries, normal, share), as_action_repeat(matchup.loaded_victim).limits
        )


def choose(candidates: Mapping[str, Policy], scores: Mapping[str, Score], arena: Arena) -> str:
    """Of players. Where the mean action is favoured, sampling must lead it by a win rate's standard error."""

    def merit(name: str) -> float:
        is_steady = candidates[name].deterministic and arena.spec.favours_mean_action
        return worth(scores[name], arena) + is_steady * 0.5 / math.sqrt(scores[name].tally.episodes)

    return max(scores, key=merit)


def worth(score: Score, arena: Arena) -> float:
    """Its harm. A mean return leaves fouls out, so here each counts as an episode in which the victim did well."""
    if arena.objective == "wins":
        return score.harm
    unharmed = arena.typical_return + arena.return_scale
    return -(sum(score.returns) + (score.tally.episodes - len(score.returns)) * unharmed) / score.tally.episodes
