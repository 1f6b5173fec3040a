"""Implements PPO (Schulman et al., 2017) for a Stable-Baselines3 policy and `VecEnv`.

It takes the same gradient steps as SB3's `PPO` and `MaskablePPO`. With networks this small, those spend most of their
time on buffers, distribution objects and logging.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor
from torch.nn.functional import mse_loss

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import choices, choose, flatten_batch
from adv_policies.training.recipe import PPOConfig

CLIP_RANGE, MAX_GRADIENT_NORM = 0.2, 0.5
ILLEGAL_LOGIT = -1e8


class Batch(NamedTuple):
    """The decisions of one rollout, with a row for each."""

    inputs: Tensor
    actions: Tensor
    """Continuous actions are not clipped, and discrete actions are one-hot."""
    legal: Tensor
    """It has no columns if the game has no action masks."""
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor


class PPO:
    def __init__(
        self, policy: ActorCriticPolicy, env: VecEnv, legal: Callable[[], Bools | None], config: PPOConfig, seed: int
    ) -> None:
        """Takes a function that returns the legal actions in each of the environment's rows."""
        self.policy, self.env, self._legal, self._config = policy, env, legal, config
        self._random = np.random.default_rng(seed)
        self._inputs: Array | None = None
        space = env.action_space
        self._choices = None if isinstance(space, spaces.Box) else choices(space)[0].tolist()
        env.seed(seed)

    @torch.no_grad()
    def collect(self) -> Batch:
        """Plays `decisions` decisions in each row, and estimates their advantages (GAE: Schulman et al., 2016)."""
        config, env = self._config, self.env
        inputs = [np.asarray(env.reset()) if self._inputs is None else self._inputs]
        actions, masks = [], []
        rewards, dones = np.zeros((2, config.decisions, env.num_envs), np.float32)
        for step in range(config.decisions):
            legal = self._legal()
            stored, played = self._sample(inputs[-1], legal)
            following, rewards[step], dones[step], infos = env.step(played)
            if cut_off := [row for row in np.flatnonzero(dones[step]) if infos[row].get("TimeLimit.truncated")]:
                last = np.stack([infos[row]["terminal_observation"] for row in cut_off])
                rewards[step, cut_off] += config.gamma * self._values(self._tensor(last)).cpu().numpy()
            inputs.append(np.asarray(following))
            actions.append(stored)
            masks.append(np.empty((env.num_envs, 0), bool) if legal is None else legal)
        self._inputs = inputs[-1]

        seen, taken, allowed = (self._tensor(np.concatenate(x)) for x in (inputs, actions, masks))
        values, seen = self._values(seen), seen[: len(taken)]
        estimate = partial(_advantages, rewards, dones, values.cpu().numpy().reshape(-1, env.num_envs), config.gamma)
        advantages, errors = (self._tensor(estimate(max(config.gae_lambda, x))) for x in (0, config.critic_lambda))
        log_probs, _ = self._log_probs_and_entropy(seen, taken, allowed)
        return Batch(seen, taken, allowed, log_probs, values := values[: len(taken)], advantages, values + errors)

    def train(self, batch: Batch, learning_rate: float, entropy: float, critic_only: bool = False) -> dict[str, float]:
        """Takes `epochs` passes over the batch, and returns the usual diagnostics of the last minibatch."""
        config, optimizer, parameters = self._config, self.policy.optimizer, list(self.policy.parameters())
        optimizer.param_groups[0]["lr"] = learning_rate
        for _ in range(config.epochs):
            order = self._tensor(self._random.permutation(len(batch.inputs)))
            for rows in order.chunk(config.minibatches):
                part = Batch._make(x.index_select(0, rows) for x in batch)
                loss = config.value_weight * (value_loss := self._value_loss(part))
                if not critic_only:
                    loss = loss + self._policy_loss(part, entropy)
                self.policy.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True)
                optimizer.step()
        return self._diagnostics(part) | {"train/value_loss": value_loss.item(), "train/learning_rate": learning_rate}

    def _sample(self, inputs: Array, legal: Bools | None) -> tuple[Array, Array]:
        """Returns random actions as a batch stores them, and as the environment takes them."""
        outputs, space = self._outputs(self._tensor(inputs)).cpu().numpy(), self.env.action_space
        if not isinstance(space, spaces.Box):
            chosen = choose(space, outputs, legal, self._random)
            return flatten_batch(space, chosen), chosen
        outputs += self.policy.log_std.exp().cpu().numpy() * self._random.standard_normal(outputs.shape, np.float32)
        return outputs, outputs.reshape(-1, *space.shape).clip(space.low, space.high)

    def _policy_loss(self, part: Batch, entropy_weight: float) -> Tensor:
        log_probs, entropy = self._log_probs_and_entropy(part.inputs, part.actions, part.legal)
        advantages = (part.advantages - part.advantages.mean()) / (part.advantages.std() + 1e-8)
        ratios = (log_probs - part.log_probs).exp()
        gains = torch.min(advantages * ratios, advantages * ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE))
        return -(gains.mean() + entropy_weight * entropy)

    def _value_loss(self, part: Batch) -> Tensor:
        values = self._values(part.inputs)
        if limit := self._config.value_clip:
            values = part.values + (values - part.values).clamp(-limit, limit)
        return mse_loss(values, part.returns)

    def _log_probs_and_entropy(self, inputs: Tensor, actions: Tensor, legal: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log-probability of each action and the mean entropy. A Gaussian's leave out their constants."""
        outputs = self._outputs(inputs)
        if self._choices is None:
            entropy = self.policy.log_std.sum()
            return -0.5 * ((actions - outputs) / self.policy.log_std.exp()).square().sum(dim=1) - entropy, entropy
        logits = outputs.where(legal, ILLEGAL_LOGIT) if legal.shape[1] else outputs
        if len(self._choices) == 1:
            log_probs = logits.log_softmax(dim=1)
        else:
            log_probs = torch.cat([x.log_softmax(dim=1) for x in logits.split_with_sizes(self._choices, dim=1)], dim=1)
        return (log_probs * actions).sum(dim=1), (log_probs.exp() * log_probs).sum() / -len(inputs)

    @torch.no_grad()
    def _diagnostics(self, part: Batch) -> dict[str, float]:
        log_probs, entropy = self._log_probs_and_entropy(part.inputs, part.actions, part.legal)
        log_ratios, values = log_probs - part.log_probs, part.values.cpu().numpy()
        spread = {"train/std": self.policy.log_std.exp().mean().item()} if self._choices is None else {}
        return (spread or {"train/entropy_loss": -entropy.item()}) | {
            "train/approx_kl": (log_ratios.expm1() - log_ratios).mean().item(),
            "train/clip_fraction": (log_ratios.expm1().abs() > CLIP_RANGE).float().mean().item(),
            "train/explained_variance": explained_variance(values, part.returns.cpu().numpy()),
        }

    def _outputs(self, inputs: Tensor) -> Tensor:
        return self.policy.action_net(self.policy.mlp_extractor.forward_actor(inputs))  # type: ignore[no-any-return]

    def _values(self, inputs: Tensor) -> Tensor:
        return self.policy.value_net(self.policy.mlp_extractor.forward_critic(inputs)).squeeze(1)  # type: ignore[no-any-return]

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.policy.value_net.weight.device)


def _advantages(rewards: Array, dones: Array, values: Array, gamma: float, gae_lambda: float) -> Array:
    """Takes arrays of shape (decisions, rows). `values` has one more decision, for the last observations."""
    discounts = gamma * (1 - dones)
    advantages: Array = rewards + discounts * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += gae_lambda * discounts[step] * advantages[step + 1]
    return advantages.ravel()
