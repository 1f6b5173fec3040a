"""Offers either side of a game as an SB3 or Gymnasium environment, for training with your own algorithm."""

from collections.abc import Mapping
from typing import Any, Unpack

import gymnasium
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.scoring import Tally
from adv_policies.games.entries import Mask
from adv_policies.games.mujoco.physics import PhysicsName
from adv_policies.games.protocol import Array
from adv_policies.games.registry import GameName
from adv_policies.games.spaces import map_leaves, unflatten_batch, unflatten_one
from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.seating import GameKeys, VictimKeys
from adv_policies.runs.errors import UserError
from adv_policies.runs.settings import Count, Seed, Weight, checked
from adv_policies.training.learner_seat import LearnerSeat, as_victim, facing_victim
from adv_policies.training.overrides import check_fits
from adv_policies.training.pool import AdversaryShare, hardening_pool
from adv_policies.training.recipe import EnvCount, Recipe, Reward
from adv_policies.training.rewards import reward_for
from adv_policies.training.seat_env import SeatVecEnv


@checked
def adversary_vec_env(
    game: GameName,
    victim: PolicySpec,
    *,
    masked: Mask = False,
    num_envs: EnvCount = 128,
    physics: PhysicsName = "reference",
    hold: Count = 1,
    reward: Reward | None = None,
    shaping: Weight | None = None,
    survival: Weight = 0,
    end_early: bool = False,
    seed: Seed = 0,
    **keys: Unpack[VictimKeys],
) -> VecEnv:
    """Returns the Stable-Baselines3 `VecEnv` that `attack` trains on.

    By default a built-in game has its true rules and a reward of +1, -1 or 0. Your own game has the reward of `attack`.

    Args:
        game: A game's id, or your own game.
        victim: The frozen policy that the adversary plays against.
        masked: If true, the victim sees its opponent frozen. In your own game, give the entries to freeze, such as 4:8.
        num_envs: How many copies of the game to play at once. They share all the cores that the process may use.
        physics: The simulation's accuracy: reference, or the cheaper fine, draft, soft or rough.
        hold: Repeat each action for this many steps of the game.
        reward: The final reward. outcome is +1, -1 or 0, win also gives -1 for a tie, and original is a hundredth of
            the reward of Bansal et al.
        shaping: The weight of potential-based reward shaping on the adversary's lead.
        survival: A reward for each step that an episode lasts.
        end_early: End an episode once its winner is all but certain.
        seed: The seed of the starting states and of the victim's sampled actions.
        keys: The keys that describe your own game and victim, such as game_args and deterministic.
    """
    changes = {"hold": hold, "reward": reward, "shaping": shaping, "survival": survival, "end_early": end_early}
    matchup = Matchup.of(game, victim, keys, masked)
    return _vec_env(facing_victim(matchup.seating, matchup.victim()), num_envs, physics, changes, seed)


@checked
def victim_vec_env(
    game: GameName,
    adversaries: list[PolicySpec],
    *,
    normal_opponent: PolicySpec | None = None,
    adversary_share: AdversaryShare = 0.5,
    num_envs: EnvCount = 16,
    physics: PhysicsName = "reference",
    seed: Seed = 0,
    **keys: Unpack[GameKeys],
) -> VecEnv:
    """Returns a `VecEnv` for the victim's seat, against the mixture of opponents that `harden` trains on.

    The rewards are the game's own. With a failure rule, each episode also ends with +1 or -1.

    Args:
        game: A game's id, or your own game.
        adversaries: The policies to train against. Those that still win are met most often.
        normal_opponent: The opponent that the victim must still beat. By default the zoo's first policy, or else
            random.
        adversary_share: The share of training episodes against adversaries. The rest are against the normal opponent.
        num_envs: How many copies of the game to play at once.
        physics: The accuracy of a built-in game's simulation: reference, or the cheaper fine, draft, soft or rough.
        seed: The seed of the starting states and of the opponents' sampled actions.
        keys: The keys that describe your own game, such as game_args.
    """
    if not adversaries:
        raise UserError("adversaries is empty. Give at least one policy.")
    matchup = Matchup.of(game, "random", keys)
    pool = hardening_pool(list(map(matchup.opponent, adversaries)), matchup.opponent(normal_opponent), adversary_share)
    judging = matchup.arena.judging
    at_the_end = "none" if judging.winner_rule == "zero_sum" else "outcome"
    changes = {"reward": at_the_end, "shaping": judging.return_scale} if judging.has_returns else {}
    return _vec_env(as_victim(matchup.seating, pool), num_envs, physics, changes, seed)


def adversary_env(game: GameName, victim: PolicySpec, **keys: Any) -> SeatEnv:
    """Returns a Gymnasium `Env` for the adversary's seat. It takes the keys of `adversary_vec_env`."""
    return SeatEnv(adversary_vec_env(game, victim, num_envs=1, **keys))


def victim_env(game: GameName, adversaries: list[PolicySpec], **keys: Any) -> SeatEnv:
    """Returns a Gymnasium `Env` for the victim's seat. It takes the keys of `victim_vec_env`."""
    return SeatEnv(victim_vec_env(game, adversaries, num_envs=1, **keys))


def _vec_env(side: LearnerSeat, size: int, physics: PhysicsName, chosen: Mapping[str, Any], seed: int) -> VecEnv:
    usual = reward_for(side.arena.judging, side.hostile) if side.arena.judging.has_returns else {}
    recipe = Recipe().but(physics=physics, **usual | {key: x for key, x in chosen.items() if x is not None})
    check_fits(recipe, side.arena)
    env = SeatVecEnv(side, size, recipe, seed)
    return env if env.observation_space == side.arena.spec.observation_spaces[env.seat] else _Unflattened(env)


class _Unflattened(VecEnvWrapper):
    """Shows observations in the game's own form."""

    def __init__(self, seat: SeatVecEnv) -> None:
        self._seat = seat
        super().__init__(seat, seat.game.spec.observation_spaces[seat.seat])

    @property
    def tally(self) -> Tally:
        return self._seat.tally

    def reset(self) -> Any:
        return unflatten_batch(self.observation_space, self._seat.reset())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self._seat.step_wait()
        for info in filter(None, infos):
            info["terminal_observation"] = unflatten_one(self.observation_space, info["terminal_observation"])
        return unflatten_batch(self.observation_space, observations), rewards, dones, infos


class SeatEnv(gymnasium.Env[Any, Any]):
    """Presents a `VecEnv` with one copy of the game as a Gymnasium `Env`."""

    def __init__(self, batch: VecEnv) -> None:
        self._batch = batch
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        self._next_episode: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._next_episode is None:
            self._batch.seed(int(self.np_random.integers(2**63)))
            self._next_episode = self._only(self._batch.reset())
        observation, self._next_episode = self._next_episode, None
        return observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, dones, (info,) = self._batch.step(np.asarray(action)[None])
        # The batch has begun the next episode already. Beginning another would double the cost of a slow reset.
        self._next_episode = self._only(observations) if dones[0] else None
        observation = info.pop("terminal_observation") if dones[0] else self._only(observations)
        truncated = info.pop("TimeLimit.truncated", False) or info.get("diverged", False)
        return observation, float(rewards[0]), bool(dones[0]) and not truncated, truncated, info

    def action_masks(self) -> Array:
        """Returns the legal actions, as sb3-contrib's `MaskablePPO` expects."""
        (masks,) = self._batch.get_attr("action_masks")
        return np.ones(spaces.flatdim(self.action_space), dtype=bool) if (legal := masks()) is None else legal[0]

    def _only(self, observations: Any) -> Any:
        return map_leaves(lambda batch: batch[0], observations, self.observation_space)
