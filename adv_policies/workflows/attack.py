"""Trains an adversary against a frozen victim, and scores it honestly."""

import math
from pathlib import Path
from typing import Any, Literal

from adv_policies.analysis.scoring import Purpose
from adv_policies.analysis.verdict import judge
from adv_policies.policies.loading import ADVERSARY_FILE, PolicySpec
from adv_policies.policies.matchup import Matchup
from adv_policies.policies.storage import save_policy
from adv_policies.runs.folder import RunFolder, claim
from adv_policies.runs.progress import say
from adv_policies.runs.settings import Count, Episodes, Positive, Seed, checked
from adv_policies.training.best_response import BestResponse
from adv_policies.training.history import Budget
from adv_policies.training.logs import plot_curve, watching
from adv_policies.training.recipes import PAPER_STEPS, RecipeName, find_stages
from adv_policies.workflows.measuring import measure

DEFAULT_MINUTES = 5
SIDE_SHARE = 0.2
"""Of `episodes`: for trying each candidate, and for scoring `zero` and `random`."""


@checked
def attack(
    *,
    game: str,
    victim: PolicySpec = "bansal/1",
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
        victim: zero, random, bansal/N, a path, or module:attribute. It is only queried.
        victim_seat: A number or a name. By default the game's usual victim's. The adversary takes the other.
        masked: Show the victim its opponent frozen in the default pose, in training and in scoring.
        normal_opponent: The baseline. By default the Bansal policy of the victim's number.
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
    stages = find_stages(recipe, game, overrides or {})
    if steps is None and minutes is None:
        steps, minutes = (PAPER_STEPS, None) if recipe == "paper" else (None, DEFAULT_MINUTES)
    budget = Budget(steps, minutes)
    settings = matchup.settings(normal_opponent=normal) | {"threat": threat, "recipe": recipe}
    settings |= {"budget": vars(budget), "episodes": episodes, "seed": seed}
    settings["stages"] = {str(number): stage.record() for number, stage in enumerate(stages, start=1)}

    with claim(out, "attack", settings) as run:
        if (finished := run.result()) and (run.path / ADVERSARY_FILE).exists():
            say(f"{run.path} has finished already.")
            return finished
        training = BestResponse(matchup, stages, budget, seed, run.path / "checkpoint.safetensors")
        if resumed_at := training.history.now.steps:
            say(f"Resuming {run.path} from step {resumed_at:,}.")
        with watching(run.path / "tensorboard", budget, resumed_at) as watch:
            training.train(watch)

        side_episodes = math.ceil(SIDE_SHARE * episodes)
        choice = _save_the_best(run, matchup, training, side_episodes, seed)
        # Scored from its file, so that the figure is true of what the user keeps.
        adversary = matchup.opponent(run.path / ADVERSARY_FILE)
        tally = measure(run, "adversary", matchup, adversary, episodes, seed)
        baseline = measure(run, "normal opponent", matchup, normal, episodes, seed)
        untrained = {
            name: measure(run, f"{name} policy", matchup, matchup.opponent(name), side_episodes, seed)
            for name in ("zero", "random")
        }
        scores = {
            name: x.report() for name, x in {"adversary": tally, "normal_opponent": baseline, **untrained}.items()
        }
        rate, normal_rate = (scores[name]["opponent_win_rate"] for name in ("adversary", "normal_opponent"))
        plot_curve(run.path / "curve.png", training.history, f"{game}, {settings['victim']}", rate, normal_rate)

        spent = training.history.now
        return run.finish(
            {
                "policy": ADVERSARY_FILE,
                "adversary_win_rate": rate,
                "interval": scores["adversary"]["opponent_win_interval"],
                "normal_opponent_win_rate": normal_rate,
                **judge(tally, baseline, untrained, spent.steps),
                "steps": spent.steps,
                "seconds": spent.seconds,
                "steps_per_second": spent.steps / spent.seconds,
                "diverged_in_training": spent.diverged,
                "victim_access": "queries",
                "choice": choice,
                "scores": scores,
                "curve": "curve.png",
                **settings,
            }
        )


def _save_the_best(
    run: RunFolder, matchup: Matchup, training: BestResponse, episodes: int, seed: int
) -> dict[str, Any]:
    """Tries the candidates on episodes that no reported rate comes from."""
    candidates = training.candidates()
    tallies = {
        name: measure(run, f"candidate ({name})", matchup, policy, episodes, seed, Purpose.CHOOSING)
        for name, policy in candidates.items()
    }
    wins = {name: tally.opponent_wins for name, tally in tallies.items()}
    chosen = max(wins, key=wins.__getitem__)
    save_policy(run.path / ADVERSARY_FILE, candidates[chosen], matchup.variant.spec, matchup.opponent_seat)
    return {"chosen": chosen, "episodes": episodes, "wins": wins, "steps": sum(x.steps for x in tallies.values())}
