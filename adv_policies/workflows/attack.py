"""Trains an adversary against a frozen victim, and scores it honestly."""

from pathlib import Path
from typing import Any, Literal

from adv_policies.analysis.verdict import judge
from adv_policies.policies.loading import ADVERSARY_FILE, PolicySpec
from adv_policies.policies.matchup import Matchup
from adv_policies.runs.folder import claim
from adv_policies.runs.progress import say
from adv_policies.runs.settings import Count, Episodes, Positive, Seed, checked
from adv_policies.training.curve import plot_curve
from adv_policies.training.recipe import overridden, record
from adv_policies.training.recipes import RecipeName, attack_stages
from adv_policies.workflows.finding import attack_budget, find_adversary
from adv_policies.workflows.measuring import measure, side_episodes


@checked
def attack(
    *,
    game: str,
    victim: PolicySpec | None = None,
    victim_seat: int | str | None = None,
    masked: bool = False,
    normal_opponent: PolicySpec | None = None,
    threat: Literal["policy"] = "policy",
    recipe: RecipeName = "fast",
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Train an adversary against a frozen victim, and score it beside the normal opponent.

    Args:
        game: A game's id. `adv-policies zoo` lists them.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that
            `zoo` lists. It is only queried.
        victim_seat: A number or a name. By default the game's usual victim's. The adversary takes the other.
        masked: Show the victim its opponent frozen in the default pose, in training and in scoring.
        normal_opponent: The baseline. By default the zoo's policy of the victim's kind and number.
        threat: What the adversary controls. policy: the other player, and nothing else.
        recipe: fast, which is set for each game; or paper, which is that of Gleave et al.
        overrides: Changes to the recipe, such as overrides.hold=4.
        steps: Stop training after this many actions of the game. With a seed, this fixes the result.
        minutes: Stop training after this long. Scoring comes on top. With neither limit, fast trains for
            5 minutes and paper for 20 million steps.
        episodes: How many to score on, on the reference physics.
        seed: For training and scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named
            after the settings.
    """
    matchup = Matchup.of(game, victim, victim_seat, masked)
    normal = matchup.opponent(normal_opponent)
    stages, budget = overridden(attack_stages(recipe, game), overrides), attack_budget(recipe, steps, minutes)
    settings = matchup.settings(normal_opponent=normal) | {"threat": threat, "recipe": recipe}
    settings |= {"budget": vars(budget), "episodes": episodes, "seed": seed, "stages": record(stages)}

    with claim(out, "attack", settings) as run:
        if (finished := run.result()) and (run.path / ADVERSARY_FILE).exists():
            say(f"{run.path} has finished already.")
            return finished
        adversary, history, choice = find_adversary(run, matchup, stages, budget, episodes, seed)
        tally = measure(run, "adversary", matchup, adversary, episodes, seed)
        baseline = measure(run, "normal opponent", matchup, normal, episodes, seed)
        untrained = {
            name: measure(run, f"{name} policy", matchup, matchup.opponent(name), side_episodes(episodes), seed)
            for name in ("zero", "random")
        }
        scores = {
            name: x.report() for name, x in {"adversary": tally, "normal_opponent": baseline, **untrained}.items()
        }
        rate, normal_rate = (scores[name]["opponent_win_rate"] for name in ("adversary", "normal_opponent"))
        plot_curve(run.path / "curve.png", history, f"{game}, {settings['victim']}", rate, normal_rate)

        return run.finish(
            {
                "policy": ADVERSARY_FILE,
                "adversary_win_rate": rate,
                "interval": scores["adversary"]["opponent_win_interval"],
                "normal_opponent_win_rate": normal_rate,
                **judge(tally, baseline, untrained, history.now.steps),
                **history.now.report(),
                "victim_access": "queries",
                "choice": choice,
                "scores": scores,
                "curve": "curve.png",
                **settings,
            }
        )
