"""A Stable-Baselines3 model as a policy, with its normalisation."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import ActionSpace, Space, entries_of, keys
from adv_policies.policies.fitting import columns_for, describe
from adv_policies.policies.foreign import Predictor
from adv_policies.policies.network import ACTIVATIONS, NO_CLIP, Architecture, Inputs, Network, actor_weights
from adv_policies.policies.policy import Origin, Policy
from adv_policies.policies.sb3_files import read_statistics, read_zip, statistics_beside, was_normalised
from adv_policies.runs.errors import UserError

NO_STATISTICS = "none"


def from_zip(path: Path, seat: tuple[Space, ActionSpace], example: Array, statistics: str | None) -> Policy:
    saved = read_zip(path)
    if statistics is None and saved.was_normalised is not False:
        found = statistics_beside(path)
        if len(found) > 1:
            raise UserError(f"{found[0]} and {found[1]} are both beside {path}. Choose one with statistics=PATH.")
        statistics = str(found[0]) if found else None
    normaliser = _normaliser(str(path), saved.policy, saved.was_normalised, statistics)
    model = _Exploring(saved.policy, saved.exploration_rate) if saved.exploration_rate else saved.policy
    return _seated(
        model, saved.policy, normaliser, seat, example, Origin(str(path), statistics=statistics or NO_STATISTICS)
    )


def from_model(
    model: BaseAlgorithm, name: str, seat: tuple[Space, ActionSpace], example: Array, statistics: str | None
) -> Policy:
    normaliser = None if statistics else model.get_vec_normalize_env()
    if normaliser:
        statistics = "the model's own VecNormalize"
    else:
        normaliser = _normaliser(name, model.policy, was_normalised(vars(model)), statistics)
    # A subclass that acts in its own way must be asked.
    is_plain = type(model).predict.__module__.startswith(("stable_baselines3.", "sb3_contrib."))
    return _seated(
        model,
        model.policy if is_plain else None,
        normaliser,
        seat,
        example,
        Origin(name, statistics=statistics or NO_STATISTICS),
    )


def _normaliser(name: str, policy: BasePolicy, needs_them: bool | None, statistics: str | None) -> VecNormalize | None:
    if statistics is None and needs_them:
        raise UserError(
            f"{name} was trained under VecNormalize, and its statistics were not found. Put vecnormalize.pkl beside "
            f"it or give statistics=PATH. If it normalised only rewards, give statistics={NO_STATISTICS}."
        )
    if statistics is None or statistics.lower() == NO_STATISTICS:
        return None
    normaliser = read_statistics(Path(statistics).expanduser())
    if describe(normaliser.observation_space) != describe(policy.observation_space):
        raise UserError(f"{statistics} is for observations {describe(normaliser.observation_space)}, unlike {name}.")
    return normaliser


def _seated(
    model: Any,
    policy: BasePolicy | None,
    normaliser: VecNormalize | None,
    seat: tuple[Space, ActionSpace],
    example: Array,
    origin: Origin,
) -> Policy:
    if describe(model.action_space) != describe(seat[1]):
        raise UserError(f"{origin.name}'s actions are {describe(model.action_space)}, not {describe(seat[1])}.")
    seated: Policy | None = _as_network(policy, normaliser, *seat)
    if seated is None:
        seated = Predictor(model, *seat, example, *([normaliser.normalize_obs] if normaliser else []))
        if policy is not None:
            seated.inputs = _inputs(policy, normaliser, columns_for(policy.observation_space, seat[0]))
    seated.origin = origin
    return seated


def _as_network(policy: Any, normaliser: VecNormalize | None, shown: Space, actions: ActionSpace) -> Network | None:
    """Our own network with the same actor, which is quicker and can be fine-tuned. `None` if it has no such form."""
    is_standard = type(policy).__module__.startswith(("stable_baselines3.", "sb3_contrib."))
    if not is_standard or not isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):
        return None
    extractor, space = policy.pi_features_extractor, policy.observation_space
    activation = next((name for name, kind in ACTIVATIONS.items() if kind is policy.activation_fn), None)
    lstm = policy.lstm_actor if isinstance(policy, RecurrentActorCriticPolicy) else None
    is_image = type(extractor) is NatureCNN
    is_flat = type(extractor) in (FlattenExtractor, CombinedExtractor) and not list(extractor.parameters())
    is_plain_lstm = lstm is None or (lstm.num_layers == 1 and lstm.bias and not lstm.proj_size)
    is_same_action = policy.action_space == actions and not getattr(policy, "use_sde", False)
    inputs = _inputs(policy, normaliser, columns_for(space, shown))
    if not (inputs and activation and (is_image or is_flat) and is_plain_lstm and is_same_action):
        return None
    architecture = Architecture(
        actor=tuple(x.out_features for x in policy.mlp_extractor.policy_net if isinstance(x, nn.Linear)),
        activation=activation,
        lstm=lstm.hidden_size if lstm else 0,
        embedded=False,
        image=space.shape if is_image else None,  # type: ignore[arg-type]
        image_features=extractor.features_dim if is_image else 0,
    )
    network = Network(shown, actions, inputs, architecture)
    network.take_actor(actor_weights(policy))
    network.uses_masks = isinstance(policy, MaskableActorCriticPolicy)
    network.critic = _critic(policy, network)
    return network


def _critic(policy: Any, network: Network) -> ActorCriticPolicy | None:
    """Apart from the actor's module, so that a fine-tuned victim is not saved with a critic that no longer fits it."""
    actor = network.architecture
    if (actor.lstm and policy.lstm_critic is None) or (
        actor.image and not actor.lstm and not policy.share_features_extractor
    ):
        return None
    widths = tuple(x.out_features for x in policy.mlp_extractor.value_net if isinstance(x, nn.Linear))
    critic = replace(actor, critic=widths).build(len(network.inputs.columns), network.action_space)
    own, theirs = critic.state_dict(), policy.state_dict()
    if any(name not in theirs or theirs[name].shape != weights.shape for name, weights in own.items()):
        return None  # It is not of the actor's kind, which is no reason to refuse the actor.
    critic.load_state_dict(theirs, strict=False)
    return critic


def _inputs(policy: Any, normaliser: VecNormalize | None, columns: Array) -> Inputs | None:
    space, mean, std = policy.observation_space, np.zeros(len(columns)), np.ones(len(columns))
    parts = {key: (space[key], entries_of(space, key)) for key in keys(space)} or {"": (space, slice(None))}
    moments: dict[str, Any] = {}
    if normaliser and normaliser.norm_obs:
        moments = normaliser.obs_rms if isinstance(normaliser.obs_rms, dict) else {"": normaliser.obs_rms}
    for key, (part, entries) in parts.items():
        if normaliser and key in moments:
            mean[entries], std[entries] = (
                moments[key].mean.ravel(),
                (moments[key].var.ravel() + normaliser.epsilon) ** 0.5,
            )
        elif moments and isinstance(part, spaces.Box):
            return None  # It would be clipped with the others.
        elif policy.normalize_images and is_image_space(part):
            std[entries] = 255
    return Inputs(columns, mean, std, float(normaliser.clip_obs) if normaliser and moments else NO_CLIP)


@dataclass
class _Exploring:
    """DQN's `predict`, which belongs to the algorithm and so is not in the zip."""

    policy: BasePolicy
    rate: float

    def __post_init__(self) -> None:
        self.observation_space, self.action_space = self.policy.observation_space, self.policy.action_space

    def predict(self, observation: Any, deterministic: bool = False, **_: Any) -> tuple[Array, None]:
        best, _ = self.policy.predict(observation, deterministic=True)  # type: ignore[assignment]
        explores = np.random.random(len(best)) < (0 if deterministic else self.rate)  # noqa: NPY002
        return np.where(explores, np.random.randint(spaces.flatdim(self.action_space), size=len(best)), best), None  # noqa: NPY002
