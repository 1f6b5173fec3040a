"""The `zoo` command: lists the built-in games and their pretrained policies."""

from typing import Any

from adv_policies.games.protocol import GameSpec
from adv_policies.games.registry import GAMES, built_in
from adv_policies.policies.zoo import bundled_files, zoo_files, zoo_names
from adv_policies.runs.settings import checked


@checked
def zoo(*, game: str | None = None) -> dict[str, Any]:
    """List the built-in games, their seats and the policies there are for each.

    Args:
        game: List this game alone.
    """
    specs = [arena.spec for arena in (GAMES.values() if game is None else [built_in(game)])]
    return {spec.name: [_seat(spec, seat) for seat in range(len(spec.seats))] for spec in specs}


def _seat(game: GameSpec, seat: int) -> dict[str, Any]:
    downloaded = [name for name, file in zoo_files(game, seat).items() if file.path.exists()]
    about = {"seat": seat, "name": game.seats[seat], "usual_victim": seat == game.usual_victim}
    return about | {"policies": zoo_names(game, seat), "on_disk": [*bundled_files(game, seat), *downloaded]}
