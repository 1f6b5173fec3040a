"""Trains an exploit away, and then attacks again."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Unpack, cast

from pydantic import Field

from adv_policies.analysis.matchup import Matchup
from adv_policies.analysis.scoring import Purpose
from adv_policies.analysis.verdict import judge_defence
from adv_policies.games.registry import GameName
from adv_policies.policies.drive import Limits
from adv_policies.policies.loading import VICTIM_FILE, PolicySpec, load
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seats, VictimKeys
from adv_policies.policies.storage import save_policy
from adv_policies.policies.wrappers import as_held
from adv_policies.policies.zoo import zoo_names
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import RunFolder, claim, finished_run
from adv_policies.runs.settings import Count, Episodes, Positive, Seed, checked
from adv_policies.training.best_response import BestResponse
from adv_policies.training.fine_tuner import tunable
from adv_policies.training.history import Budget, Point
from adv_policies.training.loop import train
from adv_policies.training.pay import as_victim
from adv_policies.training.pool import AdversaryShare, defence_pool
from adv_policies.training.presets import fine_tuning_stages
from adv_policies.training.recipe import Stage, overridden, record
from adv_policies.workflows.finding import Attack
from adv_policies.workflows.measuring import measure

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
        game: An id that `zoo` lists, one in PettingZoo's registry, or module:function.
        victim: bundled/N, bansal/N, one of our files, or an SB3 model of the PPO family. By default the first that
            `zoo` lists. Its file is not changed.
        victim_seat: Numbers or names. By default the game's usual victim's.
        adversary: The policy to train against. By default one is trained first.
        normal_opponent: Whom the victim must still beat. By default the zoo's policy of its kind and number, or
            else random.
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
    stages = overridden(fine_tuning_stages(arena, hold), arena, overrides)
    budget = Budget.of(steps, minutes, DEFAULT_MINUTES)
    given = None if adversary is None else original.opponent(adversary)
    limits = Limits(action_limit=action_limit, action_change=action_change)
    # The fresh attack is a fair test only on the same terms as the first.
    first_run = finished_run(Path(given.origin.name).parent, "attack") if given and given.origin.is_adversary else {}
    limits = (as_held(given).limits if given else limits).model_copy(update=limits.settings())
    for rule in ("failure", "foul"):
        if rule in first_run and rule not in keys:
            raise UserError(f"The adversary was found under the {rule} rule {first_run[rule]}. Give {rule} here too.")
    attack_steps = attack_steps or (None if attack_minutes else first_run.get("steps"))
    attack = Attack.of(original, "fast", attack_overrides, attack_steps, attack_minutes, limits, "attack_overrides")
    normal = original.opponent(normal_opponent, limits)
    settings = original.settings(normal_opponent=normal, adversary=given) | {"rounds": rounds, "episodes": episodes}
    settings |= {"adversary_share": adversary_share, "seed": seed, **record(stages, budget), "attack": attack.record()}

    with claim(out, "harden", settings) as run:
        if finished := run.finished(VICTIM_FILE):
            return finished
        defence = _Defence(run, original, normal, [given] if given else [], seed)
        opponents = {}
        if given and not _was_the_same_attack(first_run, attack, settings):
            opponents["same_attack"] = defence.attack(0, attack, episodes, "Attacking the original, to compare")
        for number in range(1, rounds + 1):
            if len(defence.adversaries) < number:
                defence.adversaries.append(
                    defence.attack(number, attack, episodes, f"Round {number} of {rounds}, attacking")
                )
            defence.fine_tune(stages, budget, adversary_share, f"Round {number} of {rounds}, fine-tuning")
        with replacing(run.path / VICTIM_FILE) as partial:
            shutil.copyfile(defence.matchup.loaded_victim.origin.name, partial)
        fresh = defence.attack(rounds + 1, attack, episodes, "Attacking afresh")

        old, *later = defence.adversaries
        opponents |= {"old_adversary": old, "new_adversary": fresh, "normal_opponent": normal}
        in_the_mix = {f"round_{number}_adversary": policy for number, policy in enumerate(later, start=2)}
        pairings = {"before": (original, opponents)}
        if (after := defence.matchup.loaded_victim.deterministic) != original.loaded_victim.deterministic:
            calm = original.loaded_victim.fresh_copy()
            calm.deterministic = after
            controls = {"old_adversary": old, "normal_opponent": normal}
            pairings["before, mean action"] = replace(original, loaded_victim=calm), controls
        pairings["after"] = defence.matchup, opponents | in_the_mix
        seeds = {"normal_opponent": Purpose.BASELINE, "new_adversary": Purpose.COMPARING}
        scores = {
            when: {
                role: measure(
                    run,
                    f"{role.replace('_', ' ')} {when}",
                    matchup,
                    opponent,
                    episodes,
                    seed,
                    seeds.get(role, Purpose.REPORTING),
                )
                for role, opponent in own_opponents.items()
            }
            for when, (matchup, own_opponents) in pairings.items()
        }
        return run.finish(
            {
                "policy": VICTIM_FILE,
                "new_adversary": defence.attacks[-1]["policy"],
                **judge_defence(scores["before"], scores["after"], defence.attacks[-1]["steps"]),
                "scores": {when: {role: x.report() for role, x in row.items()} for when, row in scores.items()},
                **Point.total(defence.fine_tunes).report(),
                "attacks": defence.attacks,
                **original.facts(),
                "deterministic_after": after,
                **settings,
            }
        )


def _was_the_same_attack(result: dict[str, Any], attack: Attack, settings: dict[str, Any]) -> bool:
    """Whether a finished attack was on this victim in this game, by this recipe, and no longer than `attack`."""
    if not result:
        return False
    plan = json.loads(json.dumps(settings | attack.record()))
    terms = "game", "game_args", "criterion", "victim_seat", "masked", "stages", "action_limit", "action_change"
    victims = [x["checksums"].get("victim", x["victim"]) for x in (result, plan)]
    is_no_longer = attack.budget.fraction_spent(Point(result["steps"], result["seconds"])) <= SAME_LENGTH
    return (
        is_no_longer
        and victims[0] == victims[1]
        and all(result.get(key) == plan.get(key) for key in terms if key in plan)
    )


class _Defence:
    """The victim as it is now, and all its adversaries so far. A piece of work that is done already is only read."""

    def __init__(self, run: RunFolder, matchup: Matchup, normal: Policy, adversaries: list[Policy], seed: int) -> None:
        self._run, self.matchup, self._normal, self.adversaries, self._seed = run, matchup, normal, adversaries, seed
        self._original = cast(Network, tunable(matchup.loaded_victim).inner)
        self.attacks: list[dict[str, Any]] = []
        self.fine_tunes: list[Point] = []

    def attack(self, number: int, attack: Attack, episodes: int, title: str) -> Policy:
        folder, seed = self._run.inner(f"attack-{number}"), Purpose.TRAINING.number(self._seed, number, 0)
        adversary, history, choice, _ = attack.find(folder, self.matchup, episodes, seed, title)
        file = Path(adversary.origin.name).relative_to(self._run.path).as_posix()
        self.attacks.append({"policy": file, **history.now.report(), "choice": choice})
        return adversary

    def fine_tune(self, stages: Sequence[Stage], budget: Budget, adversary_share: float, title: str) -> None:
        number, matchup, seating = len(self.adversaries), self.matchup, self.matchup.seating
        folder, seed = self._run.inner(f"fine-tune-{number}").path, Purpose.TRAINING.number(self._seed, number, 1)
        pool, start = defence_pool(self.adversaries, self._normal, adversary_share), tunable(matchup.loaded_victim)
        role = as_victim(seating, pool, start.limits)._replace(teacher=self._original)
        training = BestResponse(role, stages, budget, seed, start)
        train(training, folder, title)
        self.fine_tunes.append(training.spent)

        game, file, normal = seating.arena.spec, folder / VICTIM_FILE, self._normal.origin.name
        # In a built-in game, sampling only shakes the body. In a user's, it may be a mixed strategy.
        deterministic = start.deterministic or not (game.is_own or matchup.sampling_chosen)
        remembered = normal if normal in zoo_names(game, seating.opponent_seat) else None
        save_policy(file, training.policy(deterministic), game, seating.sides.victim, normal_opponent=remembered)
        self.matchup = replace(matchup, loaded_victim=load(file, seating.arena, seating.victim_seat))
