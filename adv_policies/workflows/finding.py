"""Trains an adversary, chooses how it acts, and saves it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from adv_policies.analysis.scoring import Purpose
from adv_policies.policies.loading import ADVERSARY_FILE
from adv_policies.policies.matchup import Matchup
from adv_policies.policies.policy import Policy
from adv_policies.policies.storage import save_policy
from adv_policies.runs.folder import RunFolder
from adv_policies.training.best_response import BestResponse
from adv_policies.training.history import Budget, History
from adv_policies.training.loop import train
from adv_policies.training.recipe import Stage
from adv_policies.training.recipes import PAPER_STEPS, RecipeName
from adv_policies.training.seat import facing_victim
from adv_policies.workflows.measuring import measure, side_episodes

DEFAULT_MINUTES = 5


class Found(NamedTuple):
    adversary: Policy
    history: History
    choice: dict[str, Any]


def attack_budget(recipe: RecipeName, steps: int | None, minutes: float | None) -> Budget:
    if steps or minutes:
        return Budget(steps, minutes)
    return Budget(PAPER_STEPS, None) if recipe == "paper" else Budget(None, DEFAULT_MINUTES)


def find_adversary(
    run: RunFolder,
    matchup: Matchup,
    stages: Sequence[Stage],
    budget: Budget,
    episodes: int,
    seed: int,
    title: str = "Training",
) -> Found:
    training = BestResponse(facing_victim(matchup), stages, budget, seed)
    train(training, run.path, title)

    # The candidates are tried on episodes that no reported rate comes from.
    candidates, trials = training.candidates(), side_episodes(episodes)
    tallies = {
        name: measure(run, f"candidate ({name})", matchup, policy, trials, seed, Purpose.CHOOSING)
        for name, policy in candidates.items()
    }
    wins = {name: tally.opponent_wins for name, tally in tallies.items()}
    chosen, file = max(wins, key=wins.__getitem__), run.path / ADVERSARY_FILE
    save_policy(file, candidates[chosen], matchup.variant.spec, matchup.opponent_seat, is_adversary=True)
    choice = {"chosen": chosen, "episodes": trials, "wins": wins, "steps": sum(x.steps for x in tallies.values())}
    # From its file, so that the figures are true of what the user keeps.
    return Found(matchup.opponent(file), training.history, choice)
