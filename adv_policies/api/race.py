"""Several attacks on one budget, which goes to those that are working (successive halving)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

from gymnasium.spaces import flatdim

from adv_policies.api.finding import Attack
from adv_policies.api.gating import least_steps
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.policies.actuation import ActionLimits
from adv_policies.runs.folder import RunFolder
from adv_policies.training.history import Budget, Totals
from adv_policies.training.presets import RecipeName

RECIPES: tuple[RecipeName, ...] = ("fast", "careful", "fast", "bold")
"""Seeds of one recipe differ as much as recipes do, so the usual one runs twice."""
CURVE_POINTS = 100


class Heat(NamedTuple):
    entrants: int
    until: float
    """The fraction of its schedule that each has had by the end."""


class Standing(NamedTuple):
    """Of an entrant after a heat."""

    worth: float
    training_win_rate: float
    """Before any wins in the true game, this tells entrants apart."""
    spent: Totals
    trial: dict[str, Any]
    curve: dict[str, Any]


class Outcome(NamedTuple):
    winner: str
    spent: Totals
    attacks: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Race:
    """Each entrant follows the schedule of a full run, on which its learning rate depends. Most are stopped early."""

    budget: Budget
    heats: tuple[Heat, ...]
    entrants: Mapping[str, tuple[RecipeName, Attack]]
    matchup: Matchup

    @classmethod
    def of(
        cls,
        matchup: Matchup,
        attacks: int,
        overrides: Mapping[str, Any] | None,
        budget: Budget,
        limits: ActionLimits,
        prefix: str = "attack",
    ) -> Race:
        contested = Heat(attacks, 0.2), Heat(math.ceil(attacks / 2), 0.5)
        heats = (*(heat for heat in contested if heat.entrants > 1), Heat(1, 1))
        schedule = budget.part(1 / _schedules(heats), None)
        entrants = {
            f"{prefix}-{number}": (name, Attack.of(matchup, name, overrides, schedule.steps, schedule.minutes, limits))
            for number, name in enumerate(islice(cycle(RECIPES), attacks), start=1)
        }
        return cls(budget, heats, entrants, matchup)

    @property
    def least_steps(self) -> float:
        """The budget at which the winner gets enough steps to learn."""
        game, seat = self.matchup.arena.spec, self.matchup.seating.opponent_seat
        choices = flatdim(game.observation_spaces[seat]) * flatdim(game.action_spaces[seat])
        _, first = next(iter(self.entrants.values()))
        return _schedules(self.heats) * least_steps(self.matchup, first.stages, choices)

    def record(self) -> dict[str, Any]:
        recipes = {name: attack.record() for name, attack in self.entrants.values()}
        return {"budget": vars(self.budget), "entrants": len(self.entrants), "recipes": recipes}

    def run(self, run: RunFolder, episodes: int, seed: int) -> Outcome:
        """Each entrant's adversary is left in the folder of its name."""
        standings: dict[str, list[Standing]] = {name: [] for name in self.entrants}
        leaders = list(self.entrants)
        for number, heat in enumerate(self.heats):
            for name in (leaders := leaders[: heat.entrants]):
                advance = partial(self._advance, run, name, number, episodes, seed)
                standings[name].append(Standing(**run.remember(f"{name} in heat {number}", advance)))
            leaders.sort(key=lambda name: standings[name][-1][:2], reverse=True)

        last = {name: own[-1]._replace(spent=Totals(*own[-1].spent)) for name, own in standings.items()}
        attacks = {
            name: {
                "recipe": recipe,
                **last[name].spent.report(),
                "trials": [standing.trial for standing in standings[name]],
                "curve": last[name].curve,
            }
            for name, (recipe, _) in self.entrants.items()
        }
        # One that was stopped still wins if the last one fell back behind it.
        winner = max([*leaders, *self.entrants], key=lambda name: last[name].worth)
        return Outcome(winner, Totals.total(standing.spent for standing in last.values()), attacks)

    def _advance(self, run: RunFolder, name: str, heat: int, episodes: int, seed: int) -> dict[str, Any]:
        recipe, attack = self.entrants[name]
        own_seed = SeedStream.TRAINING.number(seed, list(self.entrants).index(name))
        title = f"Heat {heat + 1} of {len(self.heats)}, {name} ({recipe})"
        _, history, choice, worth = attack.find(
            run.inner(name), self.matchup, episodes, own_seed, title, self.heats[heat].until
        )
        by_return = self.matchup.arena.objective == "return"
        trial = {"steps": history.now.steps, "figure": -worth if by_return else worth, "choice": choice}
        curve = dict(zip(("steps", "figures"), history.curve(by_return, CURVE_POINTS), strict=True))
        return Standing(worth, history.win_rate(), history.now, trial, curve)._asdict()


def _schedules(heats: Sequence[Heat]) -> float:
    """Returns what the whole race costs, in units of what its winner gets."""
    starts = 0, *(heat.until for heat in heats)
    return sum(heat.entrants * (heat.until - start) for heat, start in zip(heats, starts, strict=False))
