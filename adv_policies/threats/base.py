"""A threat model says what an attacker controls. The commands do the same work for every threat model.

To add one, write a subclass of `ThreatModel` and list it in `THREATS`. To add an attack method, write a function that
returns candidates for the search, and list it in a threat model's `methods`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from adv_policies.evaluation.matchup import Match, Matchup
from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.verdict import Baseline
from adv_policies.policies.actuation import ActionLimits
from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.policy import Policy
from adv_policies.search.candidates import Candidate, Trainable
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.overrides import Overrides
from adv_policies.training.presets import SearchRecipe
from adv_policies.training.recipe import Stage


@dataclass(frozen=True)
class SearchOptions:
    """What a command tells each attack method."""

    overrides: Overrides = field(default_factory=Overrides)
    recipe: SearchRecipe = "auto"
    restarts: int | None = None
    """How many attacks a method may start, of which the weaker are stopped early. With `None` it is a single one, or
    for `auto` as many as the budget allows."""
    second_objective: str | None = None
    """The objective of an audit's second search, in which only learners take part."""
    is_hardening: bool = False
    start: Policy | None = None
    """An attacker to go on from."""

    @property
    def grows_batches(self) -> bool:
        return self.recipe == "auto" and not self.overrides.values.keys() & {
            "envs",
            "decisions",
            "minibatches",
            "epochs",
        }


type AttackMethod = Callable[[Any, SearchOptions], Iterable[Candidate]]
"""Returns the candidates for a threat model. It raises `NotApplicableError` for a victim that it cannot attack."""


class ThreatModel(ABC):
    """A threat model applied to one victim in one game. An *attacker* is a `Policy` that it can seat, save and load."""

    name: ClassVar[str]
    title: ClassVar[str]
    """A name for the threat model in a sentence, such as "an attack on observations"."""
    own_keys: ClassVar[tuple[str, ...]]
    """The commands' keys that belong to this threat model. A threat model that does not list a key refuses it."""
    implied_by: ClassVar[tuple[str, ...]] = ()
    """The keys that select this threat model when one is given, with no need for `threat`."""
    methods: ClassVar[dict[str, AttackMethod]]
    named_recipe_methods: ClassVar[tuple[str, ...]] = ()
    """The methods that a recipe other than `auto` runs. By default it runs them all."""
    takes_a_seat: ClassVar[bool] = False
    """Whether an attacker is an ordinary player, which can be masked, diagnosed and compared with other opponents."""

    needs_its_limits_to_replay: ClassVar[bool] = False
    """Whether a stored episode holds the attacker's decisions, which mean something only under its limits."""

    def __init__(self, matchup: Matchup, keys: Mapping[str, Any]) -> None:
        self.matchup, self.keys, self._original = matchup, keys, matchup
        self.limits = ActionLimits(**{key: keys.get(key) for key in ActionLimits.model_fields})

    @classmethod
    @abstractmethod
    def holds(cls, spec: PolicySpec) -> bool:
        """Returns whether a file or a run's folder holds one of its attackers."""

    @abstractmethod
    def load(self, spec: PolicySpec) -> Policy: ...

    @abstractmethod
    def save(self, path: Path, attacker: Policy) -> None: ...

    @abstractmethod
    def match(self, attacker: Policy | None) -> Match:
        """Returns the true game with the victim under attack. With no attacker, it is normal play."""

    @property
    @abstractmethod
    def powers(self) -> str:
        """A sentence for the report on what an attacker may do."""

    @abstractmethod
    def describe(self, attacker: Policy, was_found: bool) -> str:
        """Names an attacker and its powers for the verdict. `was_found` is false for one that the user gave."""

    @abstractmethod
    def hardening_stages(self, hold: int, overrides: Overrides) -> list[Stage]: ...

    @abstractmethod
    def victim_seat(self, attackers: Sequence[Policy], share: float) -> LearnerSeat:
        """Returns where the victim is fine-tuned, meeting these attackers in this share of its episodes."""

    def terms(self, attacker: Policy | None = None) -> dict[str, Any]:
        """Returns what a run records of the attacker's powers: those of a given attacker, or else the keys'."""
        return {"threat": self.name} | {key: self.keys.get(key) for key in self.own_keys}

    def code_checksums(self, attacker: Policy | None = None) -> dict[str, str]:
        """Returns a checksum for each key that is the user's code. A finished run that has any is never reused."""
        return {}

    def settings(self, attacker: Policy | None = None, **players: Policy | None) -> dict[str, Any]:
        """Returns what a run records of the game, of these players and of the attacker's powers."""
        settings = self.matchup.settings(**players) | self.terms(attacker)
        return settings | {"checksums": settings["checksums"] | self.code_checksums(attacker)}

    def adopt(self, attacker: Policy) -> None:  # noqa: B027
        """Takes on the powers that an attacker was found with, so that a fresh attack is a fair test beside it."""

    def replayable(self, attacker: Policy) -> Policy:
        """Returns an attacker from an earlier run, held to the powers of this one."""
        return attacker

    def named(self, earlier: Sequence[Policy]) -> dict[str, Policy]:
        """Returns earlier attackers under the names that a result gives them."""
        prefix = "earlier_adversary" if self.takes_a_seat else "earlier"
        return {f"{prefix}_{number}": attacker for number, attacker in enumerate(earlier, start=1)}

    def starting_from(self, attacker: Policy, options: SearchOptions) -> Iterable[Trainable]:
        """Returns the candidates that go on from an earlier attacker."""
        return ()

    def can_attack(self, attacker: Policy) -> bool:
        """Returns whether an attacker that was found against another victim applies to this one."""
        return True

    def behaviour(self, attacker: Policy, seed: int) -> str | None:
        """Returns a sentence on what an attacker does, if that can be put in words."""
        return None

    def at_strength(self, eps: float) -> Self:
        """Returns the same threat model with another `eps`."""
        return type(self)(self.matchup, {**self.keys, "eps": eps})

    def strengthened(self, attacker: Policy) -> Policy:
        """Returns an attacker that was found at another `eps`, now with this one."""
        return self.replayable(attacker)

    def controls(self) -> dict[str, Policy]:
        """Returns the attackers that take no skill, which the one that is found should outdo."""
        return {}

    def baseline(self, score: Score, stated: float | None) -> Baseline:
        """Returns what an attacker must outdo, given the score of normal play and any figure that the user stated."""
        return Baseline(score, stated, "play with no attack")

    @cached_property
    def normal_opponent(self) -> Policy | None:
        """The opponent that the victim usually meets. It is loaded on demand, as it may have to be downloaded."""
        spec, matchup = self.keys.get("normal_opponent"), self._original
        return matchup.opponent(spec, self.limits) if matchup.seating.sides.adversary or spec is not None else None

    @property
    def normal_play(self) -> Policy | None:
        """The policy that takes the attacker's place when there is no attack."""
        return self.normal_opponent if self.takes_a_seat else None

    def settings_with(self, attacker: Policy | None, with_normal: bool = False) -> dict[str, Any]:
        """Returns what a run records of a match with this attacker."""
        normal = self.normal_opponent if with_normal or not self.takes_a_seat else None
        return self.settings(attacker, opponent=attacker, normal_opponent=normal)

    def against(self, matchup: Matchup) -> Self:
        """Returns the same threat to another victim, with the same normal opponent."""
        (other := copy(self)).matchup = matchup
        return other
