"""The `export` command: writes a trained policy as an ONNX file."""

from pathlib import Path
from typing import Any

from adv_policies.games.registry import GameName, find_game
from adv_policies.policies.formats.onnx_export import write_onnx
from adv_policies.policies.loading import PolicySpec, is_derived, load
from adv_policies.policies.network import Network
from adv_policies.policies.options import ActionScaling, PolicyOptions
from adv_policies.policies.window import without_window
from adv_policies.policies.wrappers import as_action_repeat
from adv_policies.runs.errors import UserError, needing
from adv_policies.runs.folder import claim
from adv_policies.runs.settings import checked


@checked
def export(
    *,
    game: GameName,
    policy: PolicySpec,
    seat: int | str | None = None,
    game_args: dict[str, Any] | None = None,
    statistics: str | Path | None = None,
    deterministic: bool | None = None,
    action_scaling: ActionScaling | None = None,
    check_wrappers: bool | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Write an adversary or a hardened victim as ONNX, to run without this package.

    Args:
        game: The game that the policy plays.
        policy: The folder or file that attack, harden or selfplay wrote, or any victim that harden takes.
        seat: The policy's seat, as a number or a name. By default the seat that it was trained in.
        game_args: Keyword arguments of your own game.
        statistics: An SB3 model's VecNormalize file, or none. By default it is found beside the model.
        deterministic: Whether the policy takes its best action or samples. By default it acts as it does when scored.
        action_scaling: Give rescale for an SB3 model trained under RescaleAction to a range other than -1 to 1.
        check_wrappers: Give false to accept an SB3 model whose saved bounds or config.yml suggest a missing wrapper.
        out: The run's folder. By default one under runs/, named after the settings.
    """
    with needing("onnx", "export"):
        import onnxscript  # noqa: F401
    arena = find_game(game, game_args)
    options = PolicyOptions(deterministic, statistics, action_scaling=action_scaling, check_wrappers=check_wrappers)
    loaded = load(policy, arena, None if seat is None else arena.spec.seat_number(seat), options)
    held = as_action_repeat(loaded)
    if is_derived(policy) and not isinstance(held.inner, Network):
        raise UserError(
            f"{loaded.origin.name} is built on another policy, so it cannot be exported. An attack with recipe=fast "
            "trains a network that can be."
        )
    if not isinstance(without_window(held.inner)[0], Network):
        raise UserError(
            f"{loaded.origin.name} is not a native network, or a standard one of the PPO family with no stacked "
            "frames. Export it with its own library."
        )
    settings = arena.settings() | {"source": loaded.origin.name, "checksums": {"source": loaded.origin.checksum}}
    settings = {key: value for key, value in settings.items() if key not in ("criterion", "objective", "cooperative")}
    settings["deterministic"] = held.deterministic
    with claim(out, "export", settings) as run:
        inputs = write_onnx(run.path / "policy.onnx", held)
        return run.finish({"policy": "policy.onnx", "inputs": inputs, **settings})
