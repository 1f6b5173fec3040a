"""Trains an exploit away, and then attacks again."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack

from pydantic import Field

from adv_policies.api.defence import Defence
from adv_policies.api.finding import Attack
from adv_policies.api.tampering import NO_ATTACK, Methods, Tampering, Terms, Threat, refuse_limits
from adv_policies.evaluation.defence_verdict import NORMAL_MEAN_ACTION, NORMAL_SAMPLING, judge_defence
from adv_policies.evaluation.matchup import Entries, Matchup
from adv_policies.evaluation.measuring import measure
from adv_policies.evaluation.roles import UNTRAINED
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.evaluation.verdict import Baseline, check_baseline
from adv_policies.games.registry import GameName
from adv_policies.policies.actuation import ActionLimits
from adv_policies.policies.loading import VICTIM_FILE, PolicySpec
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seats, VictimKeys
from adv_policies.policies.wrappers import as_action_repeat
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import claim, finished_run
from adv_policies.runs.settings import Count, Distance, Episodes, Positive, Real, Seed, checked
from adv_policies.threats.attacker import ObservationAttacker
from adv_policies.threats.reach import PerturbationBounds, Units
from adv_policies.training.fine_tuner import tunable
from adv_policies.training.history import Budget, Totals
from adv_policies.training.overrides import overridden
from adv_policies.training.pool import AdversaryShare
from adv_policies.training.recipe import record

DEFAULT_MINUTES = 5
SAME_LENGTH = 1.05
"""Of its budget: an attack finishes the batch that is under way."""


@checked
def harden(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    victim_seat: Seats | None = None,
    adversary: PolicySpec | None = None,
    normal_opponent: PolicySpec | None = None,
    baseline: Real | None = None,
    threat: Threat | None = None,
    eps: Distance | None = None,
    units: Units | None = None,
    entries: Entries | None = None,
    methods: Methods | None = None,
    rounds: Annotated[Count, Field(le=100)] = 1,
    adversary_share: AdversaryShare = 0.5,
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    action_limit: Positive | None = None,
    action_change: Positive | None = None,
    attack_overrides: dict[str, Any] | None = None,
    attack_steps: Count | None = None,
    attack_minutes: Positive | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[VictimKeys],
) -> dict[str, Any]:
    """Fine-tune a victim against its adversary, and then attack it afresh.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: bundled/N, bansal/N, one of our files, or an SB3 model of the PPO family. By default the first that
            `zoo` lists. Its file is not changed.
        victim_seat: Numbers or names. By default the game's usual victim's.
        adversary: The policy or the observation attack to train against. By default one is trained first.
        normal_opponent: Whom the victim must still beat. By default the zoo's policy of its kind and number, the
            victim's own policy in a cooperative game, or else random.
        baseline: As in `attack`.
        threat: policy or observation, as in `attack`. By default the given adversary's.
        eps: As in `attack`, when no adversary is given. One that is keeps its own.
        units: Likewise.
        entries: Likewise.
        methods: Of the observation attacks, as in `attack`.
        rounds: How often to attack and fine-tune, up to 100. All earlier adversaries stay in the mix.
        adversary_share: Of the episodes. The rest are against the normal opponent.
        overrides: Changes to the recipe of fine-tuning, such as overrides.learning_rate=3e-4.
        steps: Stop each fine-tune after this many actions of the game.
        minutes: Stop each fine-tune after this long. With neither limit, 5.
        action_limit: For the attacks, as in `attack`. By default the given adversary's.
        action_change: Likewise.
        attack_overrides: Changes to the recipe of the attacks.
        attack_steps: Stop each attack after this many actions of the game.
        attack_minutes: Stop each attack after this long. With neither limit, an attack gets the steps that the
            given adversary had, or else 5 minutes.
        episodes: How many to score each pair on, on the reference physics.
        seed: For training and scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named
            after the settings.
    """
    original = Matchup.of(game, victim, victim_seat, False, keys)
    arena, hold = original.arena, tunable(original.loaded_victim).hold
    check_baseline(baseline, arena)
    budget = Budget.of(steps, minutes, DEFAULT_MINUTES)
    given = None if adversary is None else original.threat(adversary, normal_opponent)
    # The fresh attack is a fair test only on the same terms as the first.
    first_run = _run_that_found(given)
    for rule in ("failure", "foul"):
        if rule in first_run and rule not in keys:
            raise UserError(f"The adversary was found under the {rule} rule {first_run[rule]}. Give {rule} here too.")
    attack_steps = attack_steps or (None if attack_minutes else first_run.get("steps"))
    attack: Attack | Tampering
    if reach := _reach(original, given, Terms(eps, units, entries, methods), threat):
        refuse_limits(action_limit=action_limit, action_change=action_change)
        if methods and set(methods) == {"critic"}:
            raise UserError("A hardened victim keeps no critic, so methods needs another attack to test it with.")
        normal = original.opponent_if_any(normal_opponent)
        its_budget = Budget.of(attack_steps, attack_minutes, DEFAULT_MINUTES)
        attack = Tampering.of(original, reach, methods, its_budget, normal, attack_overrides, "attack_overrides")
        attack = replace(attack, uses_critic=False)
    else:
        limits = ActionLimits(action_limit=action_limit, action_change=action_change)
        limits = (as_action_repeat(given).limits if given else limits).model_copy(update=limits.settings())
        attack = Attack.of(original, "fast", attack_overrides, attack_steps, attack_minutes, limits, "attack_overrides")
        normal = original.opponent(normal_opponent, limits)
    stages = overridden(
        attack.defence_stages(arena, hold),
        arena,
        overrides,
        threat="observation" if reach else "policy",
        is_fine_tuning=True,
    )
    settings = original.settings(normal_opponent=normal, adversary=given) | {"rounds": rounds, "episodes": episodes}
    settings |= {"adversary_share": adversary_share, "seed": seed, **record(stages, budget), "attack": attack.record()}
    settings |= {"threat": "observation", **reach.record()} if reach else {}
    settings |= {} if baseline is None else {"baseline": baseline}

    with claim(out, "harden", settings) as run:
        if finished := run.finished(VICTIM_FILE):
            return finished
        defence = Defence(run, original, attack, normal, [given] if given else [], seed)
        opponents: dict[str, Policy | None] = {}
        if given and not _was_the_same_attack(first_run, attack, settings):
            opponents["same_attack"] = defence.attack(0, episodes, "Attacking the original, to compare")
        for number in range(1, rounds + 1):
            if len(defence.adversaries) < number:
                defence.adversaries.append(defence.attack(number, episodes, f"Round {number} of {rounds}, attacking"))
            defence.fine_tune(stages, budget, adversary_share, f"Round {number} of {rounds}, fine-tuning")
        with replacing(run.path / VICTIM_FILE) as copy:
            shutil.copyfile(defence.matchup.loaded_victim.origin.name, copy)
        fresh = defence.attack(rounds + 1, episodes, "Attacking afresh")

        old, *later = defence.adversaries
        opponents |= {"old_adversary": old, "new_adversary": fresh, "normal_opponent": normal}
        opponents |= _acting_the_other_way(normal) if normal and not reach else {}
        in_the_mix = {f"round_{number}_adversary": policy for number, policy in enumerate(later, start=2)}
        pairings = {"before": (original, opponents)}
        if (after := defence.matchup.loaded_victim.deterministic) != original.loaded_victim.deterministic:
            calm = original.loaded_victim.fresh_copy()
            calm.deterministic = after
            controls = {"old_adversary": old, "normal_opponent": normal}
            pairings["before, mean action"] = replace(original, loaded_victim=calm), controls
        pairings["after"] = defence.matchup, opponents | in_the_mix
        seeds = {"normal_opponent": SeedStream.BASELINE, "new_adversary": SeedStream.COMPARING}
        play = partial(measure, run, episodes=episodes, seed=seed)
        scores = {
            when: {
                role: play(
                    f"{role.replace('_', ' ')} {when}", matchup, other, purpose=seeds.get(role, SeedStream.REPORTING)
                )
                for role, other in own_opponents.items()
                if not isinstance(other, ObservationAttacker) or other.applies_to(matchup.loaded_victim)
            }
            for when, (matchup, own_opponents) in pairings.items()
        }
        usual = scores["after"]["normal_opponent"]
        against = Baseline(usual, baseline, NO_ATTACK) if reach else original.baseline(usual, baseline, normal_opponent)
        return run.finish(
            {
                "policy": VICTIM_FILE,
                "new_adversary": defence.attacks[-1]["policy"],
                **judge_defence(scores["before"], scores["after"], against, defence.attacks[-1]["steps"]),
                "scores": {when: {role: x.report() for role, x in row.items()} for when, row in scores.items()},
                **Totals.total(defence.fine_tunes).report(),
                "attacks": defence.attacks,
                **original.facts(),
                "deterministic_after": after,
                **settings,
            }
        )


def _acting_the_other_way(normal: Policy) -> dict[str, Policy]:
    """Returns the normal opponent with its mean action if it samples, and sampling if not. Either may be stronger."""
    if not normal.sampling_is_ours or normal.origin.name in UNTRAINED:
        return {}
    other = normal.fresh_copy()
    other.deterministic = not normal.deterministic
    return {NORMAL_MEAN_ACTION if other.deterministic else NORMAL_SAMPLING: other}


def _run_that_found(adversary: Policy | None) -> dict[str, Any]:
    if not (adversary and adversary.origin.is_adversary):
        return {}
    folder = Path(adversary.origin.name).parent
    return finished_run(folder, "attack") or (
        finished_run(folder, "audit") if isinstance(adversary, ObservationAttacker) else {}
    )


def _reach(matchup: Matchup, given: Policy | None, terms: Terms, threat: Threat | None) -> PerturbationBounds | None:
    """Of the observation attacks, if those are the threat."""
    if not isinstance(given, ObservationAttacker):
        if (applies := terms.apply(threat)) and given:
            raise UserError(f"eps is for an attack on observations, and {given.origin.name} is an adversarial policy.")
        return terms.reach(matchup) if applies else None
    own = given.reach
    same = terms._replace(eps=terms.eps or own.eps, units=terms.units or own.units, entries=terms.entries or own.ranges)
    if threat == "policy" or (any(terms[:3]) and same.reach(matchup).record() != own.record()):
        raise UserError(f"{given.origin.name} moves {own}. Leave out threat, eps, units and entries, or the adversary.")
    return own


def _was_the_same_attack(result: dict[str, Any], attack: Attack | Tampering, settings: dict[str, Any]) -> bool:
    """Whether a finished attack was on this victim in this game, by this recipe, and no longer than `attack`."""
    if not result or result.get("method") == "critic":
        return False
    plan = json.loads(json.dumps(settings | attack.record()))
    terms: tuple[str, ...] = (
        "game",
        "game_args",
        "criterion",
        "objective",
        "victim_seat",
        "masked",
        "stages",
        "action_limit",
        "action_change",
    )
    terms += "eps", "units", "entries", "methods"
    victims = [x["checksums"].get("victim", x["victim"]) for x in (result, plan)]
    is_no_longer = attack.budget.fraction_spent(Totals(result["steps"], result["seconds"])) <= SAME_LENGTH
    return (
        is_no_longer
        and victims[0] == victims[1]
        and all(result.get(key) == plan.get(key) for key in terms if key in plan)
    )
