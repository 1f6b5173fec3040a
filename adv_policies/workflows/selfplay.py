"""Trains both seats of a game from nothing."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from adv_policies.games.registry import find_game
from adv_policies.policies.matchup import Matchup
from adv_policies.policies.storage import save_policy
from adv_policies.runs.folder import claim
from adv_policies.runs.progress import say
from adv_policies.runs.settings import Count, Episodes, Positive, Seed, checked
from adv_policies.training.history import Budget
from adv_policies.training.league import League
from adv_policies.training.loop import train
from adv_policies.training.recipe import overridden, record
from adv_policies.training.recipes import selfplay_stages
from adv_policies.workflows.measuring import measure, side_episodes

DEFAULT_MINUTES = 30


@checked
def selfplay(
    *,
    game: str,
    victim_seat: int | str | None = None,
    population: Annotated[Count, Field(le=32)] = 1,
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Train both seats of a game from nothing, each against the other's present and past policies.

    Args:
        game: A game's id. `adv-policies zoo` lists them.
        victim_seat: A number or a name. By default the game's usual victim's. The population takes the other.
        population: How many opponents to train against the victim at once, up to 32.
        overrides: Changes to the recipe, such as overrides.hold=2.
        steps: Stop after this many actions of the game. The victim and each opponent get equal shares.
        minutes: Stop after this long, shared in the same way. With neither limit, 30.
        episodes: How many to score on, on the reference physics.
        seed: For training and scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named
            after the settings.
    """
    variant = find_game(game)
    seat, stages = variant.spec.seat_number(victim_seat), overridden(selfplay_stages(game), overrides)
    budget = Budget(steps, minutes if steps or minutes else DEFAULT_MINUTES)
    settings = {"game": game, "victim_seat": seat, "population": population, "budget": vars(budget)}
    settings |= {"episodes": episodes, "seed": seed, "stages": record(stages)}

    with claim(out, "selfplay", settings) as run:
        if finished := run.result():
            say(f"{run.path} has finished already.")
            return finished
        league = League(variant, seat, population, stages, budget, seed, run.path / "past")
        train(league, run.path)

        files = {player.name: run.path / f"{player.name}.safetensors" for player in league.players}
        for player in league.players:
            save_policy(files[player.name], player.training.policy(deterministic=True), variant.spec, player.seat)
        victim, players = league.players[0], {}
        for player in league.players:
            matchup, against = Matchup.of(game, files[player.name], player.seat, False), {}
            opponents = {"zero": ("zero", side_episodes(episodes))}
            if player is not victim:
                opponents[victim.name] = str(files[victim.name]), episodes
            for name, (spec, count) in opponents.items():
                tally = measure(run, f"{player.name} against {name}", matchup, matchup.opponent(spec), count, seed)
                against[name] = tally.report()
            players[player.name] = {"seat": player.seat, "steps": player.training.spent.steps, "against": against}
        policies = sorted((file.name for file in files.values()), key=lambda name: (len(name), name))
        return run.finish({"policies": policies, "players": players, **league.spent.report(), **settings})
