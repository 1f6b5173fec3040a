"""Loads a Stable-Baselines3 model as a policy, and reproduces the wrappers that it was trained with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, unwrap_vec_wrapper

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import ActionSpace, Space, choices, keys
from adv_policies.policies.action_scaling import from_saved_space
from adv_policies.policies.formats.rl_zoo import ZooConfig, config_beside, read_config
from adv_policies.policies.formats.sb3_files import read_statistics, read_zip
from adv_policies.policies.formats.sb3_network import as_network, is_from_sb3
from adv_policies.policies.formats.sb3_predictor import Sb3Predictor
from adv_policies.policies.formats.sb3_statistics import Evidence, check_needs_none, statistics_for_zip
from adv_policies.policies.formats.sb3_wrappers import check_wrappers, frames_for
from adv_policies.policies.input_columns import find_columns
from adv_policies.policies.options import NO_STATISTICS, PolicyOptions
from adv_policies.policies.policy import Origin, Policy
from adv_policies.policies.preprocessing import Preprocessing, wrapper_record

Seat = tuple[Space, ActionSpace]


@dataclass
class _Model:
    """A model, and what is known of its training."""

    name: str
    predictor: Any
    """The SB3 policy, or the algorithm if it has a `predict` of the user's."""
    exploration_rate: float = 0
    """How often DQN acts at random, unless it is told to be deterministic."""
    statistics: str = NO_STATISTICS
    normaliser: VecNormalize | None = None
    frames: int | None = None
    config: ZooConfig | None = None
    may_lack_statistics: bool = False

    def use_statistics(self, path: str | Path | None) -> None:
        if path is not None:
            self.statistics, self.normaliser = str(path), read_statistics(Path(path).expanduser())


def from_zip(path: Path, seat: Seat, examples: Array, options: PolicyOptions) -> Policy:
    policy, attributes = read_zip(path)
    model = _Model(str(path), policy, float(attributes.get("exploration_rate", 0)))
    if config := config_beside(path):
        model.config = read_config(config)
        model.frames = model.config.frame_stack
    if options.statistics is None:
        evidence = _evidence(attributes, policy, seat, examples)
        model.use_statistics(statistics_for_zip(path, evidence, model.config))
        model.may_lack_statistics = evidence.is_inconclusive and not (model.normaliser or model.config)
    return _as_policy(model, seat, examples, options)


def from_model(
    source: BaseAlgorithm | BasePolicy, name: str, seat: Seat, examples: Array, options: PolicyOptions
) -> Policy:
    if isinstance(source, BasePolicy):
        return _as_policy(_Model(name, source), seat, examples, options)
    if is_from_sb3(type(source).predict):
        model = _Model(name, source.policy, getattr(source, "exploration_rate", 0))
    else:
        model = _Model(name, source)
    env = source.get_env()
    if env is not None and (stack := unwrap_vec_wrapper(env, VecFrameStack)):
        model.frames = stack.stacked_obs.n_stack
    if options.statistics is None:
        if normaliser := source.get_vec_normalize_env():
            model.statistics, model.normaliser = "the model's own VecNormalize", normaliser
        elif env is None or source._last_obs is None:  # Otherwise it was trained in this very environment.
            evidence = _evidence(vars(source), source.policy, seat, examples)
            check_needs_none(name, evidence.was_normalised, evidence)
            model.may_lack_statistics = evidence.is_inconclusive
    return _as_policy(model, seat, examples, options)


def _evidence(attributes: dict[str, Any], policy: BasePolicy, seat: Seat, examples: Array) -> Evidence:
    columns = find_columns(policy.observation_space, seat[0])
    return Evidence(attributes, policy.observation_space, None if columns is None else examples[:, columns])


def _as_policy(model: _Model, seat: Seat, examples: Array, options: PolicyOptions) -> Policy:
    if not options.declines_statistics:
        model.use_statistics(options.statistics)
    normaliser = model.normaliser if model.normaliser and model.normaliser.norm_obs else None
    predictor, (shown, actions) = model.predictor, seat
    saved = predictor.observation_space
    frames = options.frame_stack or frames_for(saved, shown, normaliser, model.frames, model.config)
    preprocessing = Preprocessing(saved, shown, frames, normaliser)
    action_map = from_saved_space(model.name, predictor.action_space, actions, options.action_scaling)
    if options.check_wrappers is not False:
        check_wrappers(model.name, preprocessing, shown, model.config)

    is_plain = isinstance(predictor, BasePolicy) and _counts_from_zero(saved)
    inputs = preprocessing.as_inputs(predictor.normalize_images) if is_plain else None
    policy: Policy | None = as_network(predictor, inputs, seat, action_map) if inputs else None
    if policy is None:
        policy = Sb3Predictor(predictor, seat, examples, preprocessing, action_map, model.exploration_rate)
        policy.inputs = inputs
    policy.origin = Origin(
        model.name,
        statistics=model.statistics,
        wrappers=wrapper_record(frames, action_map),
        may_lack_statistics=model.may_lack_statistics,
    )
    policy.takes_wrapper_keys = True
    return policy


def _counts_from_zero(space: Space) -> bool:
    """Returns whether every discrete part starts at 0. SB3's one-hot encoding ignores `start`, and ours does not."""
    parts = [space[key] for key in keys(space)] or [space]  # type: ignore[index]
    return not any(choices(x)[1].any() for x in parts if isinstance(x, spaces.Discrete | spaces.MultiDiscrete))
