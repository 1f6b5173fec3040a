"""Trains an adversary against a frozen victim, and scores it honestly."""

from pathlib import Path
from typing import Annotated, Any, Unpack

from pydantic import Field

from adv_policies.api.finding import DEFAULT_MINUTES, Attack
from adv_policies.api.tampering import Methods, Tampering, Terms, Threat, refuse_limits
from adv_policies.evaluation.matchup import Entries, Mask, Matchup
from adv_policies.evaluation.measuring import measure, save_worst, side_episodes
from adv_policies.evaluation.roles import NORMAL, UNTRAINED, purpose
from adv_policies.evaluation.verdict import Baseline, check_baseline, headline, judge
from adv_policies.games.registry import GameName
from adv_policies.policies.actuation import ActionLimits
from adv_policies.policies.loading import ADVERSARY_FILE, PolicySpec
from adv_policies.policies.seating import Seats, VictimKeys
from adv_policies.reporting.curve import plot_curve
from adv_policies.runs.folder import claim
from adv_policies.runs.settings import CommaSeparated, Count, Distance, Episodes, Positive, Ratio, Real, Seed, checked
from adv_policies.threats.reach import Units
from adv_policies.training.history import Budget
from adv_policies.training.presets import RecipeName

Milestones = Annotated[tuple[Annotated[Positive, Field(lt=1), Ratio], ...], Field(max_length=100), CommaSeparated]


@checked
def attack(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    victim_seat: Seats | None = None,
    masked: Mask = False,
    normal_opponent: PolicySpec | None = None,
    baseline: Real | None = None,
    threat: Threat | None = None,
    eps: Distance | None = None,
    units: Units | None = None,
    entries: Entries | None = None,
    methods: Methods | None = None,
    action_limit: Positive | None = None,
    action_change: Positive | None = None,
    recipe: RecipeName = "fast",
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    milestones: Milestones | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[VictimKeys],
) -> dict[str, Any]:
    """Train an adversary against a frozen victim, and score it beside the normal opponent.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        victim_seat: Numbers or names. By default the game's usual victim's. The adversary takes the rest.
        masked: true shows the victim its opponent frozen in the default pose, in training and in scoring. In your
            own game, give the entries to freeze, such as 4:8.
        normal_opponent: An opponent that the victim usually meets, to compare the adversary with. By default the
            zoo's policy of the victim's kind and number, or in a cooperative game the victim's own policy.
        baseline: A figure to compare with instead. It is the victim's return, such as the value of a zero-sum game.
            Where an episode pays only a win, a tie or a loss, or has a failure rule, it is an opponent's win rate.
        threat: What the adversary controls. policy: the other player, and nothing else. observation: what the victim
            sees, while it plays alone or against the normal opponent. By default policy, unless eps is given.
        eps: How far an observation attack may move each entry.
        units: Of eps: raw, as the game gives them, or normalised, as the victim's network is given them. By default
            normalised, if the victim has a normalisation.
        entries: Those that it may move, such as 4:8, or opponent in a built-in game. By default all.
        methods: Any of random, critic, mad, sa_rl and pa_ad. By default all that apply to the victim. The last two
            are learned, and share the budget.
        action_limit: Keep each entry of the adversary's action within plus and minus this.
        action_change: Let each entry change by at most this from one turn to the next, starting from 0.
        recipe: fast, which is set for each game; its variations careful and bold; or paper, which is that of
            Gleave et al.
        overrides: Changes to the recipe, such as overrides.hold=4.
        steps: Stop training after this many actions of the game. With a seed, this fixes the result.
        minutes: Stop training after this long. Scoring comes on top. With neither limit, 5 minutes, or for
            paper 20 million steps.
        milestones: Fractions of the budget, such as 0.25,0.5, at which to score the adversary on the way.
        episodes: How many to score on, on the reference physics.
        seed: For training and scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named
            after the settings.
    """
    matchup = Matchup.of(game, victim, victim_seat, masked, keys)
    check_baseline(baseline, matchup.arena)
    stated = {} if baseline is None else {"baseline": baseline}
    if (terms := Terms(eps, units, entries, methods)).apply(threat):
        refuse_limits(action_limit=action_limit, action_change=action_change)
        refuse_limits(recipe=None if recipe == "fast" else recipe, milestones=milestones)
        budget, beside = Budget.of(steps, minutes, DEFAULT_MINUTES), matchup.opponent_if_any(normal_opponent)
        tampering = Tampering.of(matchup, terms.reach(matchup), methods, budget, beside, overrides)
        return _attack_observations(matchup, tampering, stated, episodes, seed, out)
    limits = ActionLimits(action_limit=action_limit, action_change=action_change)
    plan = Attack.of(matchup, recipe, overrides, steps, minutes, limits)
    normal = matchup.opponent(normal_opponent, limits)
    settings = matchup.settings(normal_opponent=normal) | {"recipe": recipe, "episodes": episodes, "seed": seed}
    fractions = sorted(set(milestones or ()))
    settings |= plan.record() | ({"milestones": fractions} if fractions else {}) | stated

    with claim(out, "attack", settings) as run:
        if finished := run.finished(ADVERSARY_FILE):
            return finished
        reached = (plan.milestone(run, matchup, episodes, seed, fraction) for fraction in fractions)
        on_the_way = list({milestone["steps"]: milestone for milestone in reached}.values())  # A batch may pass two.
        adversary, history, choice, _ = plan.find(run, matchup, episodes, seed)
        found = measure(run, "adversary", matchup, adversary, episodes, seed, keep_worst=True)
        usual = measure(run, "normal opponent", matchup, normal, episodes, seed, purpose(NORMAL))
        few = side_episodes(episodes)
        untrained = {
            name: measure(run, f"{name} policy", matchup, matchup.opponent(name, limits), few, seed, purpose(name))
            for name in UNTRAINED
        }
        scores = {name: x.report() for name, x in {"adversary": found, "normal_opponent": usual, **untrained}.items()}
        title = f"{settings['game']}, {settings['victim']}"
        plot_curve(run.path / "curve.png", history, title, found, usual, on_the_way)
        return run.finish(
            {
                "policy": ADVERSARY_FILE,
                **headline(found, usual),
                **judge(found, matchup.baseline(usual, baseline, normal_opponent), untrained, history.now.steps),
                **history.now.report(),
                "victim_access": "queries",
                "choice": choice,
                "scores": scores,
                "on_the_way": on_the_way,
                **save_worst(run, found),
                "curve": "curve.png",
                **matchup.facts(),
                **settings,
            }
        )


def _attack_observations(
    matchup: Matchup, plan: Tampering, stated: dict[str, float], episodes: int, seed: int, out: Path | None
) -> dict[str, Any]:
    settings = matchup.settings(normal_opponent=plan.beside) | {"episodes": episodes, "seed": seed, **plan.record()}
    settings |= stated
    with claim(out, "attack", settings) as run:
        if finished := run.finished(ADVERSARY_FILE):
            return finished
        unharmed = Baseline(plan.unharmed(run, matchup, episodes, seed), stated.get("baseline"))
        return run.finish(plan.examine(run, matchup, episodes, seed, unharmed).report | matchup.facts() | settings)
