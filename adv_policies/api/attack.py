"""The `attack` command: searches for an attacker of a frozen victim, and scores it on fresh episodes."""

from pathlib import Path
from typing import Annotated, Any, Unpack, cast

from pydantic import Field

from adv_policies.api.results import AttackResult
from adv_policies.evaluation.matchup import Matchup
from adv_policies.games.entries import Mask
from adv_policies.games.registry import GameName
from adv_policies.policies.loading import ADVERSARY_FILE, PolicySpec, PolicySpecs
from adv_policies.reporting.curve import plot_curves
from adv_policies.runs.folder import claim, recipe_of_run
from adv_policies.runs.settings import CommaSeparated, Count, Episodes, Positive, Ratio, Real, Seed, checked
from adv_policies.threats.base import SearchOptions
from adv_policies.threats.earlier import earlier_attackers, run_that_found
from adv_policies.threats.examination import Examination
from adv_policies.threats.keys import ThreatKeys
from adv_policies.threats.portfolio import make_search
from adv_policies.threats.registry import choose_threats
from adv_policies.training.history import Budget
from adv_policies.training.overrides import Overrides
from adv_policies.training.presets import PAPER_STEPS, SearchRecipe

DEFAULT_MINUTES = 5
Milestones = Annotated[tuple[Annotated[Positive, Field(lt=1), Ratio], ...], Field(max_length=100), CommaSeparated]


@checked
def attack(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    masked: Mask = False,
    normal_opponent: PolicySpec | None = None,
    baseline: Real | None = None,
    adversaries: PolicySpecs = (),
    start: PolicySpec | None = None,
    recipe: SearchRecipe = "auto",
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    milestones: Milestones | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[ThreatKeys],
) -> AttackResult:
    """Search for the worst opponent of a frozen victim, and score it beside the normal opponent.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        masked: If true, the victim sees its opponent frozen in the default pose, in training and in scoring. In your
            own game, give the entries to freeze, such as 4:8.
        normal_opponent: An opponent that the victim usually meets, to compare the adversary with. By default the zoo's
            policy of the victim's kind and number, or in a cooperative game the victim's own policy.
        baseline: A figure to compare the adversary with, in place of the normal opponent's. It is the victim's return,
            such as the value of a zero-sum game. Where an episode pays only a win, a tie or a loss, or has a failure
            rule, it is an opponent's win rate.
        adversaries: Policies or observation attacks to try too, such as the folders of earlier runs, with commas
            between them.
        start: An earlier adversary to go on training, or any other policy to learn a correction of.
        recipe: auto races several methods. The others run PPO alone: fast, which is tuned for each game; its variations
            careful and bold; or paper, which is that of Gleave et al.
        overrides: Changes to the recipe, such as overrides.hold=4.
        steps: Stop the search after this many actions of the game. With a seed, this fixes the result.
        minutes: Stop the search after this long. Scoring comes on top. With neither limit, 5 minutes, or for paper 20
            million steps.
        milestones: Fractions of the budget, such as 0.25,0.5, at which to score the adversary during training.
        episodes: How many episodes to score the adversary on, with the reference physics.
        seed: The seed of training and of scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named after the
            settings.
    """
    matchup = Matchup.of(game, victim, keys, masked)
    matchup.check_baseline(baseline)
    given = {"normal_opponent": normal_opponent, "milestones": milestones}
    (threat,) = choose_threats(matchup, {**keys, **given}, start)
    if first := None if start is None else threat.load(start):
        run_that_found(first, keys)
        threat.adopt(first)
    budget = Budget.of(steps or (PAPER_STEPS if recipe == "paper" and not minutes else None), minutes, DEFAULT_MINUTES)
    options = SearchOptions(
        Overrides(overrides or {}), recipe_of_run(out, recipe), start=first and threat.replayable(first)
    )
    earlier = threat.named(earlier_attackers([threat], adversaries)[threat.name])
    search, fractions = make_search(threat, budget, options, earlier), sorted(set(milestones or ()))
    settings = threat.settings(None, normal_opponent=threat.normal_opponent, **earlier) | search.settings
    settings |= {"milestones": fractions or None, "baseline": baseline, "episodes": episodes, "seed": seed}

    with claim(out, "attack", settings) as run:
        if not (result := run.finished(ADVERSARY_FILE)):
            searched, on_the_way = search.run(run, episodes, seed, milestones=fractions)
            examination = Examination(threat, run, episodes, seed, earlier if threat.takes_a_seat else {})
            found = examination.confirm(searched, baseline)
            curve = plot_curves(examination, f"{settings['game']}, {settings['victim']}", on_the_way)
            result = run.finish(found | {"on_the_way": on_the_way, "curve": curve} | matchup.arena.facts() | settings)
        return cast(AttackResult, result)
