"""The `selfplay` command: trains both sides of a game from scratch, and scores the victim against each opponent."""

from pathlib import Path
from typing import Annotated, Any, Unpack, cast

from pydantic import Field

from adv_policies.api.results import SelfPlayResult
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import measure
from adv_policies.games.registry import GameName
from adv_policies.games.spaces import has_bounds
from adv_policies.policies.formats.native import save_policy
from adv_policies.policies.loading import load
from adv_policies.policies.seating import GameKeys
from adv_policies.runs.errors import UserError
from adv_policies.runs.folder import claim
from adv_policies.runs.settings import Count, Episodes, Positive, Seed, checked
from adv_policies.training.history import Budget
from adv_policies.training.loop import train
from adv_policies.training.overrides import Overrides
from adv_policies.training.presets import selfplay_stages
from adv_policies.training.recipe import recorded
from adv_policies.training.self_play import SelfPlay

DEFAULT_MINUTES = 30


@checked
def selfplay(
    *,
    game: GameName,
    population: Annotated[Count, Field(le=32)] = 1,
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[GameKeys],
) -> SelfPlayResult:
    """Train both seats of a game from nothing, each against the other's present and past policies.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's registry, or module:function.
        population: How many opponents to train at once against the policy in victim_seat, up to 32.
        overrides: Changes to the recipe, such as overrides.learning_rate=1e-3.
        steps: Stop after this many actions of the game. The victim and each opponent get equal shares.
        minutes: Stop after this long, shared in the same way. With neither limit, it is 30 minutes.
        episodes: How many episodes to score each pair on, with the reference physics.
        seed: The seed of training and of scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named after the
            settings.
    """
    seating = Matchup.of(game, "random", keys).seating  # The random victim is only a placeholder.
    arena = seating.arena
    learners = [arena.spec.action_spaces[seat] for seat in (seating.victim_seat, seating.opponent_seat)]
    for space in (space for space in learners if not has_bounds(space)):
        raise UserError(f"A seat that learns needs bounds on its actions, and {space} has none. Give the game some.")
    stages = Overrides(overrides or {}).apply(selfplay_stages(arena), arena, learners)
    budget = Budget.of(steps, minutes, DEFAULT_MINUTES)
    settings = seating.settings() | {"opponent_seat": seating.opponent_seat, "population": population}
    settings |= {"episodes": episodes, "seed": seed, "budget": vars(budget), **recorded(stages)}

    with claim(out, "selfplay", settings) as run:
        if finished := run.finished(f"seat-{seating.victim_seat}.safetensors"):
            return cast(SelfPlayResult, finished)
        training = SelfPlay(seating, population, stages, budget, seed, run.path / "past")
        train(training, run.path)

        files = {player.name: run.path / f"{player.name}.safetensors" for player in training.players}
        for player in training.players:
            policy = player.training.policy(deterministic=arena.spec.favours_mean_action)
            save_policy(files[player.name], policy, arena.spec, player.seating.sides.victim)
        victim, *opponents = training.players
        matchup = Matchup(seating, load(files[victim.name], arena, victim.seat))
        scores = {}
        for name, spec in ({"zero": "zero"} | {player.name: files[player.name] for player in opponents}).items():
            match = matchup.against(matchup.opponent(spec))
            scores[name] = measure(run, f"victim against {name}", match, episodes, seed).report()
        names = [files[player.name].name for player in sorted(training.players, key=lambda player: player.seat)]
        result = {"policies": names, "scores": scores, "victim_steps": victim.training.spent.steps}
        return cast(SelfPlayResult, run.finish(result | training.spent.report() | arena.facts() | settings))
