"""Runs adversarial training in rounds: search for an attacker, then fine-tune the victim against all found so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from adv_policies.evaluation.scoring import SeedStream
from adv_policies.policies.formats.native import save_policy
from adv_policies.policies.loading import ADVERSARY_FILE, VICTIM_FILE, load
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.zoo import zoo_names
from adv_policies.runs.files import copy_file
from adv_policies.runs.folder import RunFolder
from adv_policies.threats.base import SearchOptions, ThreatModel
from adv_policies.threats.portfolio import make_search
from adv_policies.training.best_response import BestResponse
from adv_policies.training.fine_tuner import tunable
from adv_policies.training.history import Budget, Totals
from adv_policies.training.loop import train
from adv_policies.training.recipe import Stage


@dataclass
class Hardening:
    """Holds the threat to the current victim, and the attackers so far. A resumed run reads its finished steps."""

    run: RunFolder
    threat: ThreatModel
    attackers: list[Policy]
    seed: int
    attacks: list[dict[str, Any]] = field(default_factory=list)
    fine_tunes: list[Totals] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._original = cast(Network, tunable(self.threat.matchup.loaded_victim).inner)

    def attack(self, number: int, budget: Budget, options: SearchOptions, episodes: int, title: str) -> Policy:
        folder, seed = self.run.inner(f"attack-{number}"), SeedStream.TRAINING.number(self.seed, number, 0)
        found, _ = make_search(self.threat, budget, options).run(folder, episodes, seed, title)
        copy_file(found.winner.file, file := folder.path / ADVERSARY_FILE)
        name = file.relative_to(self.run.path).as_posix()
        report = found.report()
        kept = {key: report[key] for key in ("choice", "method", "winner", "still_improving")}
        self.attacks.append({"policy": name, **found.spent.report(), **kept})
        return self.threat.load(file)

    def fine_tune(self, stages: Sequence[Stage], budget: Budget, adversary_share: float, title: str) -> None:
        number, matchup, normal = len(self.attackers), self.threat.matchup, self.threat.normal_opponent
        folder, seed = self.run.inner(f"fine-tune-{number}").path, SeedStream.TRAINING.number(self.seed, number, 1)
        start, seating = tunable(matchup.loaded_victim), matchup.seating
        seat = self.threat.victim_seat(self.attackers, adversary_share)._replace(teacher=self._original)
        train(training := BestResponse(seat, stages, budget, seed, start), folder, title)
        self.fine_tunes.append(training.spent)

        game, file = seating.arena.spec, folder / VICTIM_FILE
        deterministic = start.deterministic or (game.favours_mean_action and not matchup.sampling_chosen)
        name = normal.origin.name if normal and normal.origin.name in zoo_names(game, seating.opponent_seat) else None
        save_policy(file, training.policy(deterministic), game, seating.sides.victim, normal_opponent=name)
        hardened = load(file, seating.arena, seating.victim_seat)
        self.threat = self.threat.against(replace(matchup, loaded_victim=hardened))
