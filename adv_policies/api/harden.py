"""The `harden` command: trains an exploit away, and then attacks again to see whether that worked."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack, cast

from pydantic import Field

from adv_policies.api.results import HardenResult
from adv_policies.evaluation.defence_verdict import NORMAL_MEAN_ACTION, NORMAL_SAMPLING, judge_defence
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import measure
from adv_policies.evaluation.roles import NORMAL, UNTRAINED
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.games.registry import GameName
from adv_policies.policies.loading import VICTIM_FILE, PolicySpec
from adv_policies.policies.policy import Policy
from adv_policies.runs.files import copy_file
from adv_policies.runs.folder import RunFolder, claim, recipe_of_run
from adv_policies.runs.migrations import upgraded_settings
from adv_policies.runs.settings import Count, Episodes, Positive, Real, Seed, checked
from adv_policies.threats.base import SearchOptions, ThreatModel
from adv_policies.threats.earlier import run_that_found
from adv_policies.threats.hardening import Hardening
from adv_policies.threats.keys import ThreatKeys
from adv_policies.threats.portfolio import make_search
from adv_policies.threats.registry import choose_threats
from adv_policies.training.fine_tuner import tunable
from adv_policies.training.history import Budget, Totals
from adv_policies.training.overrides import Overrides
from adv_policies.training.pool import AdversaryShare
from adv_policies.training.presets import SearchRecipe
from adv_policies.training.recipe import recorded

DEFAULT_MINUTES = 5
SAME_LENGTH = 1.05
"""An attack may overrun its budget by this factor, because it finishes the batch that is under way."""


@checked
def harden(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    adversary: PolicySpec | None = None,
    normal_opponent: PolicySpec | None = None,
    baseline: Real | None = None,
    rounds: Annotated[Count, Field(le=100)] = 1,
    adversary_share: AdversaryShare = 0.5,
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    attack_recipe: SearchRecipe = "auto",
    attack_overrides: dict[str, Any] | None = None,
    attack_steps: Count | None = None,
    attack_minutes: Positive | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[ThreatKeys],
) -> HardenResult:
    """Fine-tune a victim against its adversary, and then attack it afresh.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: The policy to harden: bundled/N, bansal/N, a file that this package wrote, or an SB3 model of the PPO
            family. By default the first that `zoo` lists. Its file is not changed.
        adversary: The policy or the observation attack to train against. By default one is trained first. The fresh
            attacks get the same powers as it had, such as its eps or its action_limit.
        normal_opponent: The opponent that the victim must still beat. By default the zoo's policy of its kind and
            number, the victim's own policy in a cooperative game, or else random.
        baseline: The victim's return or the opponent's win rate, whichever the game is judged by, that an adversary
            must outdo to be an exploit. By default it is compared with the normal opponent.
        rounds: How many times to attack and fine-tune, up to 100. All earlier adversaries stay in the mixture.
        adversary_share: The share of training episodes against adversaries. The rest are against the normal opponent.
        overrides: Changes to the recipe of fine-tuning, such as overrides.learning_rate=3e-4.
        steps: Stop each fine-tune after this many actions of the game.
        minutes: Stop each fine-tune after this long. With neither limit, it is 5 minutes.
        attack_recipe: The recipe of the attacks: auto, which races several methods, or fast, careful, bold or paper.
        attack_overrides: Changes to the recipe of the attacks.
        attack_steps: Stop each attack after this many actions of the game.
        attack_minutes: Stop each attack after this long. With neither limit, an attack gets the steps that the given
            adversary had, or else 5 minutes.
        episodes: How many episodes to score each pair on, with the reference physics.
        seed: The seed of training and of scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named after the
            settings.
    """
    original = Matchup.of(game, victim, keys)
    hold, budget = tunable(original.loaded_victim).hold, Budget.of(steps, minutes, DEFAULT_MINUTES)
    original.check_baseline(baseline)
    (threat,) = choose_threats(original, {**keys, "normal_opponent": normal_opponent}, adversary)
    if given := None if adversary is None else threat.load(adversary):
        threat.adopt(given)
    # The fresh attack is a fair test only on the same terms as the first.
    first_run = run_that_found(given, keys)
    if "recipes" in first_run or "start" in first_run or first_run.get("winner", "").startswith("earlier"):
        first_run = {}  # That run's steps are not what it took to find the adversary.
    attack_steps = attack_steps or (None if attack_minutes else first_run.get("steps"))
    attack_budget = Budget.of(attack_steps, attack_minutes, DEFAULT_MINUTES)
    changes = Overrides(attack_overrides or {}, "attack_overrides")
    options = SearchOptions(changes, recipe_of_run(out, attack_recipe), is_hardening=True)
    attack = threat.terms() | make_search(threat, attack_budget, options).settings
    stages = threat.hardening_stages(hold, Overrides(overrides or {}))
    settings = threat.settings(normal_opponent=threat.normal_opponent, adversary=given)
    settings |= {"rounds": rounds, "adversary_share": adversary_share, "baseline": baseline, "episodes": episodes}
    settings |= {"seed": seed, "budget": vars(budget), **recorded(stages), "attack": attack}

    with claim(out, "harden", settings) as run:
        if finished := run.finished(VICTIM_FILE):
            return cast(HardenResult, finished)
        hardening, opponents = Hardening(run, threat, [given] if given else [], seed), dict[str, Policy | None]()
        search = partial(hardening.attack, budget=attack_budget, options=options, episodes=episodes)
        if given and not _was_the_same_attack(first_run, settings | attack, attack_budget):
            opponents["same_attack"] = search(0, title="Attacking the original, to compare")
        for number in range(1, rounds + 1):
            if len(hardening.attackers) < number:
                hardening.attackers.append(search(number, title=f"Round {number} of {rounds}, attacking"))
            hardening.fine_tune(stages, budget, adversary_share, f"Round {number} of {rounds}, fine-tuning")
        hardened, (old, *later) = hardening.threat.matchup.loaded_victim, hardening.attackers
        copy_file(Path(hardened.origin.name), run.path / VICTIM_FILE)
        opponents |= {"old_adversary": old, "new_adversary": search(rounds + 1, title="Attacking afresh")}
        opponents |= {NORMAL: threat.normal_play} | _acting_the_other_way(threat.normal_play)

        pairings = {"before": (threat, opponents)}
        if hardened.deterministic != original.loaded_victim.deterministic:
            # Taking the mean action can help by itself, so the original is also scored in that way.
            (same_mode := original.loaded_victim.fresh_copy()).deterministic = hardened.deterministic
            controls = {role: opponents[role] for role in ("old_adversary", NORMAL)}
            pairings["before, mean action"] = threat.against(replace(original, loaded_victim=same_mode)), controls
        of_later_rounds = {f"round_{n}_adversary": x for n, x in enumerate(later, start=2)}
        pairings["after"] = hardening.threat, opponents | of_later_rounds
        scores = {when: dict(_scores(run, when, *pair, episodes, seed)) for when, pair in pairings.items()}
        last, usual = hardening.attacks[-1], threat.baseline(scores["after"][NORMAL], baseline)
        result = {
            "policy": VICTIM_FILE,
            "new_adversary": last["policy"],
            **judge_defence(scores["before"], scores["after"], usual, last["steps"]),
            "scores": {when: {role: x.report() for role, x in row.items()} for when, row in scores.items()},
            **Totals.total(hardening.fine_tunes).report(),
            "attacks": hardening.attacks,
            "deterministic_after": hardened.deterministic,
        }
        return cast(HardenResult, run.finish(result | original.arena.facts() | settings))


def _scores(
    run: RunFolder, when: str, threat: ThreatModel, attackers: Mapping[str, Policy | None], episodes: int, seed: int
) -> Iterator[tuple[str, Score]]:
    streams = {NORMAL: SeedStream.BASELINE, "new_adversary": SeedStream.COMPARING}
    for role, attacker in attackers.items():
        if attacker is None or threat.can_attack(attacker):
            name, stream = f"{role.replace('_', ' ')} {when}", streams.get(role, SeedStream.REPORTING)
            yield role, measure(run, name, threat.match(attacker), episodes, seed, stream)


def _acting_the_other_way(normal: Policy | None) -> dict[str, Policy]:
    """Returns the normal opponent with its mean action if it samples, and sampling if not. Either may be stronger."""
    if not (normal and normal.sampling_is_ours) or normal.origin.name in UNTRAINED:
        return {}
    (other := normal.fresh_copy()).deterministic = not normal.deterministic
    return {NORMAL_MEAN_ACTION if other.deterministic else NORMAL_SAMPLING: other}


def _was_the_same_attack(result: dict[str, Any], plan: dict[str, Any], budget: Budget) -> bool:
    """Returns whether a finished attack was on this victim, on the terms in `plan`, and within the budget."""
    if not result or result.get("method") == "critic":
        return False
    result = upgraded_settings(result, plan := json.loads(json.dumps(plan)))
    terms = {"game", "game_args", "criterion", "objective", "victim_seat", "masked", *plan["attack"]} - {"budget"}
    victims = {x["checksums"].get("victim", x["victim"]) for x in (result, plan)}
    is_no_longer = budget.fraction_spent(Totals(result["steps"], result["seconds"])) <= SAME_LENGTH
    return is_no_longer and len(victims) == 1 and all(result.get(key) == plan[key] for key in terms & plan.keys())
