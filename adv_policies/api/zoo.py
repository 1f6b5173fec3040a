"""The `zoo` command: lists the built-in games and their pretrained policies."""

from typing import Any

from adv_policies.games.registry import GAMES, built_in
from adv_policies.policies.zoo import bundled_files, zoo_files, zoo_names
from adv_policies.runs.settings import checked


@checked
def zoo(*, game: str | None = None) -> dict[str, Any]:
    """List the built-in games, their seats and the policies there are for each.

    Args:
        game: List this game alone.
    """
    specs = [variant.spec for variant in (GAMES.values() if game is None else [built_in(game)])]
    return {
        spec.name: [
            {
                "seat": seat,
                "name": name,
                "usual_victim": seat == spec.usual_victim,
                "policies": zoo_names(spec, seat),
                "on_disk": [
                    *bundled_files(spec, seat),
                    *(policy for policy, file in zoo_files(spec, seat).items() if file.path.exists()),
                ],
            }
            for seat, name in enumerate(spec.seats)
        ]
        for spec in specs
    }
