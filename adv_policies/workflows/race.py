"""Several attacks on one budget, which goes to those that are working (successive halving)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

from adv_policies.analysis.matchup import Matchup
from adv_policies.analysis.scoring import Purpose
from adv_policies.policies.drive import Limits
from adv_policies.runs.folder import RunFolder
from adv_policies.training.history import Budget, Point
from adv_policies.training.presets import RecipeName
from adv_policies.workflows.finding import Attack

RECIPES: tuple[RecipeName, ...] = ("fast", "careful", "fast", "bold")
"""Seeds of one recipe differ as much as recipes do, so the usual one runs twice."""
CURVE_POINTS = 100


class Heat(NamedTuple):
    entrants: int
    until: float
    """The fraction of its schedule that each has had by the end."""


class Outcome(NamedTuple):
    winner: str
    worth: float
    """The winner's harm, on the episodes that it was chosen on."""
    spent: Point
    attacks: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Race:
    """Each entrant follows the schedule of a full run, on which its learning rate depends. Most are stopped early."""

    budget: Budget
    heats: tuple[Heat, ...]
    entrants: Mapping[str, tuple[RecipeName, Attack]]

    @classmethod
    def of(
        cls, matchup: Matchup, attacks: int, overrides: Mapping[str, Any] | None, budget: Budget, limits: Limits
    ) -> "Race":
        contested = Heat(attacks, 0.2), Heat(math.ceil(attacks / 2), 0.5)
        heats = (*(heat for heat in contested if heat.entrants > 1), Heat(1, 1))
        starts = 0, *(heat.until for heat in heats)
        schedule = budget.part(1 / sum(x.entrants * (x.until - at) for x, at in zip(heats, starts, strict=False)), None)
        entrants = {
            f"attack-{number}": (name, Attack.of(matchup, name, overrides, schedule.steps, schedule.minutes, limits))
            for number, name in enumerate(islice(cycle(RECIPES), attacks), start=1)
        }
        return cls(budget, heats, entrants)

    def record(self) -> dict[str, Any]:
        recipes = {name: attack.record() for name, attack in self.entrants.values()}
        return {"budget": vars(self.budget), "entrants": len(self.entrants), "recipes": recipes}

    def run(self, run: RunFolder, matchup: Matchup, episodes: int, seed: int) -> Outcome:
        """Each entrant's adversary is left in the folder of its name."""
        latest: dict[str, dict[str, Any]] = {}
        trials: dict[str, list[dict[str, Any]]] = {name: [] for name in self.entrants}
        leaders = list(self.entrants)
        for number, heat in enumerate(self.heats, start=1):
            for name in (leaders := leaders[: heat.entrants]):
                title = f"Heat {number} of {len(self.heats)}, {name} ({self.entrants[name][0]})"
                advance = partial(self._advance, run, matchup, name, heat.until, episodes, seed, title)
                latest[name] = run.remember(f"{name} in heat {number}", advance)
                trials[name].append(latest[name]["trial"])
            leaders.sort(key=lambda name: latest[name]["standing"], reverse=True)

        # One that was stopped still wins if the last one fell back behind it.
        winner = max([*leaders, *self.entrants], key=lambda name: latest[name]["standing"][0])
        spent = {name: Point(*latest[name]["spent"]) for name in self.entrants}
        attacks = {
            name: {"recipe": recipe, **spent[name].report(), "trials": trials[name], "curve": latest[name]["curve"]}
            for name, (recipe, _) in self.entrants.items()
        }
        return Outcome(winner, latest[winner]["standing"][0], Point.total(spent.values()), attacks)

    def _advance(
        self, run: RunFolder, matchup: Matchup, name: str, until: float, episodes: int, seed: int, title: str
    ) -> dict[str, Any]:
        own_seed, by_return = (
            Purpose.TRAINING.number(seed, list(self.entrants).index(name)),
            not matchup.arena.has_winner,
        )
        _, history, choice, worth = self.entrants[name][1].find(
            run.inner(name), matchup, episodes, own_seed, title, until
        )
        steps, values = history.curve(by_return, CURVE_POINTS)
        return {
            "standing": [worth, history.win_rate()],  # Before any wins in the true game, training tells them apart.
            "spent": history.now,
            "trial": {"steps": history.now.steps, "figure": -worth if by_return else worth, "choice": choice},
            "curve": {"steps": steps, "figures": values},
        }
