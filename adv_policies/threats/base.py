"""A threat model says what an attacker controls. The commands do the same work for every threat model.

To add one, write a subclass of `ThreatModel` and list it in `THREATS`. To add an attack method, write a function that
returns candidates for the search, and list it in a threat model's `methods`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from adv_policies.evaluation.matchup import Match, Matchup
from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.verdict import Baseline
from adv_policies.policies.actuation import ActionLimits
from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.policy import Policy
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.search.candidates import Candidate, Fixed, Learned, Trainable
from adv_policies.search.successive_halving import Search
from adv_policies.training.history import Budget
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


START = "start"
SEARCH_VERSION = 2
"""A run records this, because a run from before `auto` was the default must go on with the recipe that it had."""

type AttackMethod = Callable[[Any, SearchOptions], Iterable[Candidate]]
"""Returns the candidates for a threat model. It raises `NotApplicableError` for a victim that it cannot attack."""


class ThreatModel(ABC):
    """A threat model applied to one victim in one game. An *attacker* is a `Policy` that it can seat, save and load."""

    name: ClassVar[str]
    title: ClassVar[str]
    """A name for the threat model in a sentence, such as "an attack on observations"."""
    own_keys: ClassVar[tuple[str, ...]]
    """The commands' keys that belong to this threat model. A threat model that does not list a key refuses it."""
    implied_by: ClassVar[str | None] = None
    """A key that selects this threat model when it is given, with no need for `threat`."""
    methods: ClassVar[dict[str, AttackMethod]]
    named_recipe_methods: ClassVar[tuple[str, ...]] = ()
    """The methods that a recipe other than `auto` runs. By default it runs them all."""
    takes_a_seat: ClassVar[bool] = False
    """Whether an attacker is an ordinary player, which can be masked, diagnosed and compared with other opponents."""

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
        return self.matchup.settings(opponent=attacker, normal_opponent=normal) | self.terms(attacker)

    def against(self, matchup: Matchup) -> Self:
        """Returns the same threat to another victim, with the same normal opponent."""
        (other := copy(self)).matchup = matchup
        return other

    def search(self, budget: Budget, options: SearchOptions, earlier: Mapping[str, Policy] | None = None) -> Search:
        """Returns a search over the methods that the user chose, or all that apply, and over `earlier` attackers."""
        chosen, is_auto = (
            [name for name in self.methods if name in self.keys.get("methods", ())],
            options.recipe == "auto",
        )
        found: list[Candidate] = []
        for name, attacker in {**({START: options.start} if options.start else {}), **(earlier or {})}.items():
            found.append(Fixed(name, self.terms(attacker).get("method", "earlier"), attacker, is_competent=True))
        continued = list(self.starting_from(options.start, options)) if options.start else []
        usual = self.methods if is_auto else () if continued else self.named_recipe_methods or self.methods
        new, left_out = self._candidates(chosen or list(usual), bool(chosen), options)
        if not (new or continued or options.second_objective):
            raise UserError(f"None of these methods can attack this victim here: {', '.join(chosen)}. Add another.")
        # A learner that starts from scratch has to earn its place beside the start that the user asked for.
        new = [replace(x, priority=x.priority + 1) if continued and isinstance(x, Trainable) else x for x in new]
        found = list({x.name: x for x in (*found, *continued, *new)}.values())
        found = [x for x in found if isinstance(x, Trainable) or not options.second_objective]
        if options.overrides.values and new and not any(type(x) is Learned for x in found):
            raise UserError(f"{options.overrides.key} would have no effect, because none of these methods uses PPO.")
        is_halving = is_auto or bool(options.restarts and self.takes_a_seat)
        settings: dict[str, Any] = {"budget": vars(budget), "methods": chosen or None, "search_version": SEARCH_VERSION}
        settings |= _recorded(found, options, is_halving)
        entrants = options.restarts if self.takes_a_seat else None
        return Search(self, found, budget, settings, left_out, entrants, is_halving, counts_trials=is_auto)

    def _candidates(
        self, methods: Sequence[str], were_chosen: bool, options: SearchOptions
    ) -> tuple[list[Candidate], dict[str, str]]:
        """Returns the methods' candidates, and the reason for each method that does not apply."""
        candidates, left_out = list[Candidate](), {}
        for name in methods:
            try:
                entered = list(self.methods[name](self, options))
            except NotApplicableError as reason:
                if were_chosen:
                    victim = self.matchup.loaded_victim.origin.name
                    raise UserError(f"The method {name} does not apply to {victim}: {reason}.") from None
                left_out[name] = str(reason)
                continue
            # A method that the user chose is never left out to save the budget.
            if were_chosen and entered and isinstance(entered[0], Trainable):
                entered[0].priority = 0
            candidates += entered
        return candidates, left_out


def _recorded(candidates: Sequence[Candidate], options: SearchOptions, is_halving: bool) -> dict[str, Any]:
    """Returns what a run records of a search's recipe. For `auto` that is only what the user gave."""
    settings: dict[str, Any] = {"recipe": options.recipe}
    if start := options.start:
        settings[START] = {"name": start.origin.name, "checksums": {START: start.origin.checksum}}
    if options.recipe == "auto":
        return settings | {"overrides": options.overrides.recorded(), "entrants": options.restarts}
    each = [dict(x.settings) for x in candidates if x.settings]
    if is_halving:
        return settings | {"entrants": len(each), "recipes": {x.pop("recipe", START): x for x in each}}
    return settings | {key: value for x in each for key, value in x.items()}
