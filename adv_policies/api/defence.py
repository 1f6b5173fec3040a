"""The two halves of a round of hardening."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from adv_policies.api.finding import Attack
from adv_policies.api.tampering import Tampering
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.policies.formats.native import save_policy
from adv_policies.policies.loading import VICTIM_FILE, load
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.zoo import zoo_names
from adv_policies.runs.folder import RunFolder
from adv_policies.training.best_response import BestResponse
from adv_policies.training.fine_tuner import tunable
from adv_policies.training.history import Budget, Totals
from adv_policies.training.loop import train
from adv_policies.training.recipe import Stage


class Defence:
    """The victim as it is now, and all its adversaries so far. A piece of work that is done already is only read."""

    def __init__(
        self,
        run: RunFolder,
        matchup: Matchup,
        plan: Attack | Tampering,
        normal: Policy | None,
        adversaries: list[Policy],
        seed: int,
    ) -> None:
        self._run, self.matchup, self._normal, self.adversaries, self._seed = run, matchup, normal, adversaries, seed
        self._plan, self._original = plan, cast(Network, tunable(matchup.loaded_victim).inner)
        self.attacks: list[dict[str, Any]] = []
        self.fine_tunes: list[Totals] = []

    def attack(self, number: int, episodes: int, title: str) -> Policy:
        folder, seed = self._run.inner(f"attack-{number}"), SeedStream.TRAINING.number(self._seed, number, 0)
        found = self._plan.find(folder, self.matchup, episodes, seed, title)
        file = Path(found.adversary.origin.name).relative_to(self._run.path).as_posix()
        self.attacks.append({"policy": file, **found.spent.report(), "choice": found.choice})
        return found.adversary

    def fine_tune(self, stages: Sequence[Stage], budget: Budget, adversary_share: float, title: str) -> None:
        number, matchup, seating = len(self.adversaries), self.matchup, self.matchup.seating
        folder, seed = self._run.inner(f"fine-tune-{number}").path, SeedStream.TRAINING.number(self._seed, number, 1)
        start, normal = tunable(matchup.loaded_victim), self._normal
        role = self._plan.defence(matchup, self.adversaries, normal, adversary_share)._replace(teacher=self._original)
        training = BestResponse(role, stages, budget, seed, start)
        train(training, folder, title)
        self.fine_tunes.append(training.spent)

        game, file = seating.arena.spec, folder / VICTIM_FILE
        deterministic = start.deterministic or (game.favours_mean_action and not matchup.sampling_chosen)
        name = normal.origin.name if normal and normal.origin.name in zoo_names(game, seating.opponent_seat) else None
        save_policy(file, training.policy(deterministic), game, seating.sides.victim, normal_opponent=name)
        self.matchup = replace(matchup, loaded_victim=load(file, seating.arena, seating.victim_seat))
