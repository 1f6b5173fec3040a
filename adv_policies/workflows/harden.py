"""Trains an exploit away, and then attacks again."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Unpack

from pydantic import Field

from adv_policies.analysis.matchup import Matchup
from adv_policies.analysis.scoring import Purpose
from adv_policies.analysis.verdict import judge_defence
from adv_policies.games.registry import GameName
from adv_policies.policies.drive import Limits
from adv_policies.policies.loading import VICTIM_FILE, PolicySpec, load
from adv_policies.policies.policy import Policy
from adv_policies.policies.storage import save_policy
from adv_policies.policies.table import Seats, VictimKeys
from adv_policies.policies.wrappers import Held
from adv_policies.policies.zoo import zoo_names
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import RunFolder, claim, finished_run
from adv_policies.runs.progress import say
from adv_policies.runs.settings import Count, Episodes, Positive, Seed, checked
from adv_policies.training.best_response import BestResponse
from adv_policies.training.fine_tuner import tunable
from adv_policies.training.history import Budget, Point
from adv_policies.training.loop import train
from adv_policies.training.pool import AdversaryShare, defence_pool
from adv_policies.training.recipe import Stage, overridden, record
from adv_policies.training.recipes import fine_tuning_stages
from adv_policies.training.seat import as_victim
from adv_policies.workflows.finding import Attack
from adv_policies.workflows.measuring import measure

DEFAULT_MINUTES = 5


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
    budget = Budget(steps, minutes if steps or minutes else DEFAULT_MINUTES)
    normal = original.opponent(normal_opponent)
    given = None if adversary is None else original.opponent(adversary)
    limits = Limits(action_limit=action_limit, action_change=action_change)
    if isinstance(given, Held):  # The fresh attack is a fair test only on the same terms.
        limits = limits if limits.settings() else given.limits
        if not (attack_steps or attack_minutes):
            attack_steps = finished_run(Path(given.origin.name).parent, "attack").get("steps")
    attack = Attack.of(original, "fast", attack_overrides, attack_steps, attack_minutes, limits, "attack_overrides")
    settings = original.settings(normal_opponent=normal, adversary=given) | {"rounds": rounds, "episodes": episodes}
    settings |= {"adversary_share": adversary_share, "seed": seed, **record(stages, budget), "attack": attack.record()}

    with claim(out, "harden", settings) as run:
        if (finished := run.result()) and (run.path / VICTIM_FILE).exists():
            say(f"{run.path} has finished already.")
            return finished
        defence = _Defence(run, original, normal, [given] if given else [], seed)
        for number in range(1, rounds + 1):
            if len(defence.adversaries) < number:
                defence.attack(attack, episodes, f"Round {number} of {rounds}, attacking")
            defence.fine_tune(stages, budget, adversary_share, f"Round {number} of {rounds}, fine-tuning")
        with replacing(run.path / VICTIM_FILE) as partial:
            shutil.copyfile(defence.matchup.loaded_victim.origin.name, partial)
        defence.attack(attack, episodes, "Attacking afresh")

        opponents = {"old_adversary": defence.adversaries[0], "new_adversary": defence.adversaries[-1]}
        scores = {
            when: {
                role: measure(run, f"{role.replace('_', ' ')} {when}", matchup, opponent, episodes, seed)
                for role, opponent in (opponents | {"normal_opponent": normal}).items()
            }
            for when, matchup in (("before", original), ("after", defence.matchup))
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
                **settings,
            }
        )


class _Defence:
    """The victim as it is now, and all its adversaries so far. A piece of work that is done already is only read."""

    def __init__(self, run: RunFolder, matchup: Matchup, normal: Policy, adversaries: list[Policy], seed: int) -> None:
        self._run, self.matchup, self._normal, self.adversaries, self._seed = run, matchup, normal, adversaries, seed
        self.attacks: list[dict[str, Any]] = []
        self.fine_tunes: list[Point] = []

    def attack(self, attack: Attack, episodes: int, title: str) -> None:
        number = len(self.adversaries) + 1
        folder, seed = self._run.inner(f"attack-{number}"), Purpose.TRAINING.number(self._seed, number, 0)
        adversary, history, choice = attack.find(folder, self.matchup, episodes, seed, title)
        self.adversaries.append(adversary)
        file = Path(adversary.origin.name).relative_to(self._run.path).as_posix()
        self.attacks.append({"policy": file, **history.now.report(), "choice": choice})

    def fine_tune(self, stages: Sequence[Stage], budget: Budget, adversary_share: float, title: str) -> None:
        number, matchup, table = len(self.adversaries), self.matchup, self.matchup.table
        folder, seed = self._run.inner(f"fine-tune-{number}").path, Purpose.TRAINING.number(self._seed, number, 1)
        pool, start = defence_pool(self.adversaries, self._normal, adversary_share), tunable(matchup.loaded_victim)
        training = BestResponse(as_victim(table, pool, start.limits), stages, budget, seed, start)
        train(training, folder, title)
        self.fine_tunes.append(training.spent)

        game, file, normal = table.arena.spec, folder / VICTIM_FILE, self._normal.origin.name
        # In a built-in game, sampling only shakes the body. In a user's, it may be a mixed strategy.
        deterministic = start.deterministic or not (game.is_own or matchup.sampling_chosen)
        remembered = normal if normal in zoo_names(game, table.opponent_seat) else None
        save_policy(file, training.policy(deterministic), game, table.sides.victim, normal_opponent=remembered)
        self.matchup = replace(matchup, loaded_victim=load(file, table.arena, table.victim_seat))
