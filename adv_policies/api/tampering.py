"""Tries each attack on a victim's observations, and keeps the strongest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, cast

from gymnasium.spaces import flatdim
from pydantic import Field

from adv_policies.api.finding import worth
from adv_policies.api.gating import least_steps
from adv_policies.evaluation.matchup import Entries, Matchup
from adv_policies.evaluation.measuring import measure, save_worst, side_episodes
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, purpose
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.evaluation.verdict import Baseline, headline, judge
from adv_policies.games.arena import Arena
from adv_policies.policies.loading import ADVERSARY_FILE
from adv_policies.policies.policy import Policy
from adv_policies.policies.simple import Zero
from adv_policies.policies.wrappers import ActionRepeat, as_action_repeat
from adv_policies.reporting.curve import plot_curve
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.runs.folder import RunFolder
from adv_policies.runs.settings import CommaSeparated
from adv_policies.threats.attacker import ObservationAttacker
from adv_policies.threats.levers import PERTURBATIONS, Method, Passing, PerturbationMethod
from adv_policies.threats.reach import PerturbationBounds, Units
from adv_policies.threats.storage import read_attack, save_attack
from adv_policies.training.best_response import BestResponse
from adv_policies.training.history import Budget, History, Totals
from adv_policies.training.loop import train
from adv_policies.training.overrides import overridden
from adv_policies.training.pay import LearnerSeat, as_misled_victim, moving_observations
from adv_policies.training.pool import hardening_pool
from adv_policies.training.presets import observation_attack_stages, observation_hardening_stages
from adv_policies.training.recipe import Stage, record

Threat = Literal["policy", "observation"]
Methods = Annotated[tuple[Method, ...], Field(min_length=1), CommaSeparated]

MOST_DECISIONS = 4096
"""PPO learns nothing of more numbers in any budget that it will be given."""
NO_ATTACK = "play with no attack"


class Terms(NamedTuple):
    """The user's keys for an observation attack."""

    eps: float | None
    units: Units | None
    entries: Entries | None
    methods: Methods | None

    def apply(self, threat: Threat | None) -> bool:
        """Whether the victim's observations are attacked."""
        if threat == "observation" and self.eps is None:
            raise UserError("threat=observation needs eps: how far each entry may be moved.")
        given = [key for key, value in self._asdict().items() if value is not None]
        if given and (threat == "policy" or self.eps is None):
            raise UserError(f"{given[0]} is for an attack on observations, which takes threat=observation and eps.")
        return self.eps is not None

    def reach(self, matchup: Matchup) -> PerturbationBounds:
        assert self.eps is not None
        entries = matchup.entries(self.entries) if self.entries else None
        return PerturbationBounds.of(matchup.unmasked_victim(), self.eps, self.units, entries)


def refuse_limits(**keys: object) -> None:
    for key in (key for key, value in keys.items() if value is not None):
        raise UserError(f"{key} is for an adversarial policy, and not for an attack on observations.")


class Trial(NamedTuple):
    attacker: ObservationAttacker
    score: Score
    history: History


class Strongest(NamedTuple):
    adversary: ObservationAttacker
    name: str
    trials: dict[str, Trial]

    @property
    def spent(self) -> Totals:
        return Totals.total(trial.history.now for trial in self.trials.values())

    @property
    def choice(self) -> dict[str, Any]:
        trials = {name: x.score.report() | x.history.now.report() for name, x in self.trials.items()}
        return {"chosen": self.name, "trials": trials}


class Examination(NamedTuple):
    found: Strongest
    score: Score
    """Of the strongest attack, on fresh episodes."""
    report: dict[str, Any]


@dataclass(frozen=True)
class Tampering:
    reach: PerturbationBounds
    methods: Methods | None
    """By default all that apply to the victim."""
    stages: Sequence[Stage]
    budget: Budget
    """The learned attacks share it."""
    beside: Policy | None
    earlier: Sequence[ObservationAttacker] = ()
    uses_critic: bool = True

    @classmethod
    def of(
        cls,
        matchup: Matchup,
        reach: PerturbationBounds,
        methods: Methods | None,
        budget: Budget,
        beside: Policy | None,
        overrides: Mapping[str, Any] | None,
        overrides_key: str = "overrides",
    ) -> Tampering:
        stages = overridden(
            observation_attack_stages(matchup.arena), matchup.arena, overrides, overrides_key, threat="observation"
        )
        plan = cls(reach, methods and tuple(name for name in PERTURBATIONS if name in methods), stages, budget, beside)
        for method, reason in plan._levers(matchup)[1].items() if methods else ():
            raise UserError(f"The method {method} does not apply to {matchup.loaded_victim.origin.name}: {reason}.")
        if overrides and not any(lever.decision_size for lever in plan._levers(matchup)[0].values()):
            raise UserError(f"{overrides_key} would have no effect, because none of these methods is learned.")
        return plan

    def record(self) -> dict[str, Any]:
        return {
            "threat": "observation",
            **self.reach.record(),
            "methods": self.methods,
            **record(self.stages, self.budget),
        }

    def applicable(self, matchup: Matchup) -> list[Method]:
        return list(self._levers(matchup)[0])

    def least_steps(self, matchup: Matchup) -> int:
        """Returns the budget at which each learned attack gets enough steps to learn."""
        seen = flatdim(matchup.loaded_victim.observation_space)
        sizes = [lever.decision_size for lever in self._levers(matchup)[0].values() if lever.decision_size]
        return len(sizes) * least_steps(matchup, self.stages, seen * min(sizes, default=0))

    def find(self, run: RunFolder, matchup: Matchup, episodes: int, seed: int, title: str = "Training") -> Strongest:
        """The attacks are compared on episodes that the strongest is not scored on. It is saved in the run's folder."""
        levers, _ = self._levers(matchup)
        budget = self.budget.part(1 / max(sum(lever.decision_size > 0 for lever in levers.values()), 1), None)
        play = partial(measure, run, episodes=side_episodes(episodes), seed=seed, purpose=SeedStream.CHOOSING)
        trials: dict[str, Trial] = {}
        for method, lever in levers.items():
            folder, history, tried = run.inner(method).path, History(), []
            directors: Mapping[str, ActionRepeat | None] = {"untrained": None}
            if lever.decision_size:
                role = moving_observations(matchup.seating, lever, matchup.victim(), self.beside)
                own_seed = SeedStream.TRAINING.number(seed, list(PERTURBATIONS).index(method))
                train(training := BestResponse(role, self.stages, budget, own_seed), folder, f"{title}, {method}")
                directors, history = training.candidates(), training.history
            for name, director in directors.items():
                attacker = ObservationAttacker(method, self.reach, matchup.victim(), self.beside, director)
                tried.append(Trial(attacker, play(f"attack {method} ({name})", matchup, attacker), history))
            trials[method] = max(tried, key=lambda trial: worth(trial.score, matchup.arena))
            save_attack(folder / ADVERSARY_FILE, trials[method].attacker, matchup.seating)
        for number, attacker in enumerate(self.earlier, start=1):
            trials[f"earlier_{number}"] = Trial(
                attacker, play(f"earlier attack {number}", matchup, attacker), History()
            )
        chosen = max(trials, key=lambda name: worth(trials[name].score, matchup.arena))
        save_attack(file := run.path / ADVERSARY_FILE, trials[chosen].attacker, matchup.seating)
        # From its file, so that the figures are true of what the user keeps.
        return Strongest(read_attack(file, matchup.seating, matchup.victim(), self.beside), chosen, trials)

    def examine(self, run: RunFolder, matchup: Matchup, episodes: int, seed: int, unharmed: Baseline) -> Examination:
        found = self.find(run, matchup, episodes, seed)
        score = measure(run, "strongest attack", matchup, found.adversary, episodes, seed, keep_worst=True)
        for name, (_, trial, history) in found.trials.items():
            if history.now.steps:
                plot_curve(run.path / name / "curve.png", history, f"{name} moves {self.reach}", trial, unharmed.score)
        method, noise = found.adversary.method, found.trials.get("random")
        controls = {"random noise": noise.score} if noise and method != "random" else {}
        who = f"{method}, which moves {self.reach},"
        report = {
            "policy": ADVERSARY_FILE,
            "method": method,
            **headline(score, unharmed.score),
            **judge(score, unharmed._replace(name=NO_ATTACK), controls, found.spent.steps, who),
            **found.spent.report(),
            "victim_access": "queries" if method in ("random", "sa_rl") else "gradients",
            "scores": {ADVERSARY: score.report(), NORMAL: unharmed.score.report()},
            "trials": found.choice["trials"],
            "methods_left_out": self._levers(matchup)[1],
            **save_worst(run, score),
        }
        return Examination(found, score, report)

    def unharmed(self, run: RunFolder, matchup: Matchup, episodes: int, seed: int) -> Score:
        return measure(run, "victim with no attack", matchup, self.beside, episodes, seed, purpose(NORMAL))

    @staticmethod
    def defence_stages(arena: Arena, hold: int) -> list[Stage]:
        return observation_hardening_stages(arena, hold)

    def defence(
        self, matchup: Matchup, adversaries: Sequence[Policy], normal: Policy | None, share: float
    ) -> LearnerSeat:
        """The victim's, under these attacks in this share of its episodes."""
        victim = matchup.loaded_victim
        # A fine-tuned victim has no critic to attack. The largest change of action stands in for that attack.
        attackers = [
            x.fresh_copy()
            if cast(ObservationAttacker, x).method != "critic"
            else ObservationAttacker("mad", self.reach, victim, normal)
            for x in adversaries
        ]
        pool = hardening_pool(attackers, Zero(victim.observation_space, attackers[0].action_space), share)
        return as_misled_victim(
            matchup.seating, Passing(self.reach, victim), pool, normal, as_action_repeat(victim).limits
        )

    def _levers(self, matchup: Matchup) -> tuple[dict[Method, PerturbationMethod], dict[Method, str]]:
        """Those that apply, and why each of the others does not."""
        levers, reasons = {}, {}
        for method in self.methods or PERTURBATIONS:
            try:
                lever = PERTURBATIONS[method](self.reach, matchup.victim())
                if method == "critic" and not self.uses_critic:
                    raise NotApplicableError("a hardened victim keeps no critic to compare")
                if lever.decision_size > MOST_DECISIONS:
                    raise NotApplicableError(f"it would have more than {MOST_DECISIONS:,} numbers to choose")
                levers[method] = lever
            except NotApplicableError as reason:
                reasons[method] = str(reason)
        return levers, reasons
