"""Turns a model's actions into the game's, as the wrappers of its training did."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import ActionSpace, Space, choices
from adv_policies.policies.input_columns import describe
from adv_policies.policies.options import ActionScaling
from adv_policies.runs.errors import UserError


@dataclass(frozen=True)
class ActionMap:
    """Maps a model's action to the game's, as `scale` × action + `shift`. If `squashes` is set, tanh comes first."""

    scale: Array | int = 1
    shift: Array | int = 0
    squashes: bool = False
    name: ActionScaling | None = None

    def __call__(self, actions: Array) -> Array:
        return (np.tanh(actions) if self.squashes else actions) * self.scale + self.shift


UNCHANGED = ActionMap()


def from_saved_space(name: str, saved: Space, game: ActionSpace, scaling: ActionScaling | None) -> ActionMap:
    """Returns the map for a model whose action space was saved with it."""
    if not (isinstance(saved, spaces.Box) and isinstance(game, spaces.Box) and saved.shape == game.shape):
        shift = _discrete_offset(name, saved, game)
        _refuse_discrete_scaling(scaling)
        return ActionMap(shift=shift)
    if scaling == "tanh":
        raise UserError(f"action_scaling=tanh is for ONNX files. Give {name} clip or rescale.")
    if _same_bounds(saved, game):
        if scaling:
            raise UserError(f"{name} already acts in the game's range, so leave action_scaling out.")
        return UNCHANGED
    # `ClipAction` removes the bounds, and `RescaleAction` is nearly always given -1 and 1.
    if scaling is None and not (saved.is_bounded() and game.is_bounded()):
        scaling = "clip"
    if scaling is None and not _same_bounds(saved, _unit_box(game)):
        raise UserError(
            f"{name} acts in {_range(saved)}, and the game's actions are in {_range(game)}. If it was trained under "
            "RescaleAction, give action_scaling=rescale. If its actions are in the game's units, give "
            "action_scaling=clip."
        )
    return _box_map(saved, game, scaling or "rescale")


def from_unknown_range(name: str, game: ActionSpace, scaling: ActionScaling | None) -> ActionMap:
    """Returns the map for a network that may act in -1 to 1, or in the game's units."""
    if not isinstance(game, spaces.Box):
        _refuse_discrete_scaling(scaling)
        return UNCHANGED
    if scaling is None and game.is_bounded() and not _same_bounds(game, _unit_box(game)):
        raise UserError(
            f"The key action_scaling is required, because the game's actions are in {_range(game)} and {name} does not "
            "say which range it acts in. Give rescale if it acts in -1 to 1, as exports of SAC, TD3, RLlib and "
            "ML-Agents do. Give clip if it acts in the game's units, as exports of SB3's PPO and A2C do. Give tanh if "
            "its outputs have yet to be squashed into -1 to 1."
        )
    return _box_map(_unit_box(game), game, scaling) if scaling else UNCHANGED


def _box_map(source: spaces.Box, game: spaces.Box, scaling: ActionScaling) -> ActionMap:
    if scaling == "clip":
        return ActionMap(name=scaling)
    if not (source.is_bounded() and game.is_bounded()):
        raise UserError(f"action_scaling={scaling} needs actions with bounds, in the game and in the policy.")
    scale = (game.high.astype(float) - game.low) / (source.high.astype(float) - source.low)
    return ActionMap(scale, game.low - scale * source.low, scaling == "tanh", scaling)


def _discrete_offset(name: str, saved: Space, game: ActionSpace) -> Array | int:
    """Returns what to add to SB3's choices, which count from 0 whatever the `start` of the space."""
    source = spaces.MultiDiscrete(np.full(saved.shape, 2)) if isinstance(saved, spaces.MultiBinary) else saved
    if isinstance(source, spaces.Discrete | spaces.MultiDiscrete) and isinstance(game, type(source)):
        (saved_counts, saved_starts), (counts, starts) = choices(source), choices(game)
        if np.array_equal(saved_counts, counts) and np.array_equal(saved_starts, starts):
            return 0  # The game received the model's choices unshifted in training, too.
        if np.array_equal(saved_counts, counts) and not saved_starts.any():
            return starts.reshape(source.shape or ())  # The model was trained under the wrapper in SB3's guide.
    raise UserError(f"{name}'s actions are {describe(saved)}, not {describe(game)}.")


def _refuse_discrete_scaling(scaling: ActionScaling | None) -> None:
    if scaling:
        raise UserError("action_scaling is for actions in a Box, and the game's are discrete.")


def _unit_box(like: spaces.Box) -> spaces.Box:
    return spaces.Box(-1, 1, like.shape)


def _same_bounds(first: spaces.Box, second: spaces.Box) -> bool:
    return np.allclose(first.low, second.low) and np.allclose(first.high, second.high)


def _range(space: spaces.Box) -> str:
    if np.ptp(space.low) == np.ptp(space.high) == 0:
        return f"{space.low.min():g} to {space.high.max():g}"
    return " to ".join(np.array2string(x.ravel(), precision=3, threshold=8) for x in (space.low, space.high))
