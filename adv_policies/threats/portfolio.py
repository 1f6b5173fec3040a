"""Assembles a search from a threat model's attack methods, the user's attackers, and a command's options."""

from collections.abc import Mapping, Sequence
from typing import Any

from adv_policies.policies.policy import Policy
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.search.candidates import Candidate, Fixed, Learned, Trainable
from adv_policies.search.successive_halving import Search
from adv_policies.threats.base import SearchOptions, ThreatModel
from adv_policies.training.history import Budget

START = "start"
SEARCH_VERSION = 2
"""A run records this, because a run from before `auto` was the default must go on with the recipe that it had."""


def make_search(
    threat: ThreatModel, budget: Budget, options: SearchOptions, earlier: Mapping[str, Policy] | None = None
) -> Search:
    """Returns a search over the methods that the user chose, or all that apply, and over `earlier` attackers."""
    chosen, is_auto = (
        [name for name in threat.methods if name in threat.keys.get("methods", ())],
        options.recipe == "auto",
    )
    given = ({START: options.start} if options.start else {}) | dict(earlier or {})
    fixed = [Fixed(name, threat.terms(x).get("method", "earlier"), x, is_competent=True) for name, x in given.items()]
    continued = list(threat.starting_from(options.start, options)) if options.start else []
    usual = threat.methods if is_auto else () if continued else threat.named_recipe_methods or threat.methods
    new, left_out = _candidates(threat, chosen or list(usual), bool(chosen), options)
    if not (new or continued or options.second_objective):
        raise UserError(f"None of these methods can attack this victim here: {', '.join(chosen)}. Add another.")
    for learner in (x for x in new if isinstance(x, Trainable) and continued and not chosen):
        learner.priority += 1  # It has to earn its place beside the start that the user asked for.
    by_name = {x.name: x for x in (*fixed, *continued, *new)}
    candidates = [x for x in by_name.values() if isinstance(x, Trainable) or not options.second_objective]
    if options.overrides.values and new and not any(isinstance(x, Learned) for x in candidates):
        raise UserError(f"{options.overrides.key} would have no effect, because none of these methods uses PPO.")

    entrants = options.restarts if threat.takes_a_seat else None
    is_halving = is_auto or bool(entrants)
    settings = {"budget": vars(budget), "methods": chosen or None} | _recorded(candidates, options, is_halving)
    return Search(threat, candidates, budget, settings, left_out, entrants, is_halving, counts_trials=is_auto)


def _candidates(
    threat: ThreatModel, methods: Sequence[str], were_chosen: bool, options: SearchOptions
) -> tuple[list[Candidate], dict[str, str]]:
    """Returns the methods' candidates, and the reason for each method that does not apply."""
    candidates, left_out = list[Candidate](), {}
    for name in methods:
        try:
            entered = list(threat.methods[name](threat, options))
        except NotApplicableError as reason:
            if were_chosen and not options.second_objective:
                victim = threat.matchup.loaded_victim.origin.name
                raise UserError(f"The method {name} does not apply to {victim} in this game: {reason}.") from None
            left_out[name] = str(reason)
            continue
        if were_chosen and entered and isinstance(entered[0], Trainable):
            entered[0].priority = 0  # A method that the user chose is never left out to save the budget.
        candidates += entered
    return candidates, left_out


def _recorded(candidates: Sequence[Candidate], options: SearchOptions, is_halving: bool) -> dict[str, Any]:
    """Returns what a run records of a search's recipe. For `auto` that is only what the user gave."""
    settings: dict[str, Any] = {"search_version": SEARCH_VERSION, "recipe": options.recipe}
    if start := options.start:
        settings[START] = {"name": start.origin.name, "checksums": {START: start.origin.checksum}}
    if options.recipe == "auto":
        return settings | {"overrides": options.overrides.recorded(), "entrants": options.restarts}
    each = [dict(x.settings) for x in candidates if x.settings]
    if is_halving:
        return settings | {"entrants": len(each), "recipes": {x.pop("recipe", START): x for x in each}}
    return settings | {key: value for x in each for key, value in x.items()}
