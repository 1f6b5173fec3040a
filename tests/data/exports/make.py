"""Writes small ONNX policies with the real exporters of RLlib and ML-Agents, and the actions that each library takes.

    python make.py rllib        # ray[rllib] 2.61
    python make.py ml_agents    # mlagents 1.1.0

Neither library is a dependency, so the files are committed. Beside NAME.onnx, NAME.npz holds the `observations` of a
few steps, the library's `best` actions, and its `samples` for the first observation.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium import spaces

HERE, STEPS, SAMPLES = Path(__file__).parent, 8, 1000
RANDOM = np.random.default_rng(0)
torch.manual_seed(0)


@torch.no_grad()
def scramble(module):
    for weights in module.parameters():
        if weights.requires_grad:
            weights.add_(torch.randn_like(weights) * (weights[0].numel() if weights.ndim > 1 else 9) ** -0.5)


def rllib():
    from ray.rllib.algorithms.ppo import PPOConfig, PPOTorchPolicy
    from ray.rllib.utils.spaces.space_utils import unsquash_action

    kinds = {"box": spaces.Box(np.float32([-2, 10]), np.float32([2, 30])), "branches": spaces.MultiDiscrete([2, 3])}
    for name, actions in kinds.items():
        config = PPOConfig().api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        policy = PPOTorchPolicy(
            spaces.Box(-1, 1, (3,)), actions, config.training(model={"fcnet_hiddens": [8]}).to_dict()
        )
        scramble(policy.model)

        def act(observation, explore, policy=policy):
            """As `Algorithm.compute_single_action` does, which would need a cluster."""
            return unsquash_action(
                policy.compute_single_action(observation, explore=explore)[0], policy.action_space_struct
            )

        seen = RANDOM.uniform(-1, 1, (STEPS, 3)).astype(np.float32)
        best, samples = [act(x, explore=False) for x in seen], [act(seen[0], explore=True) for _ in range(SAMPLES)]
        with tempfile.TemporaryDirectory() as folder:
            policy.export_model(folder, onnx=17)
            shutil.copy(Path(folder, "model.onnx"), HERE / f"rllib_{name}.onnx")
        np.savez_compressed(HERE / f"rllib_{name}.npz", observations=seen, best=best, samples=samples)


def ml_agents():
    from mlagents.trainers.settings import NetworkSettings
    from mlagents.trainers.torch_entities.model_serialization import ModelSerializer
    from mlagents.trainers.torch_entities.networks import SimpleActor
    from mlagents_envs import base_env

    torch.onnx.export = partial(torch.onnx.export, dynamo=False)  # The default in the torch that ML-Agents pins.
    sensor = base_env.ObservationSpec((3,), (base_env.DimensionProperty.NONE,), base_env.ObservationType.DEFAULT, "")
    memory = NetworkSettings.MemorySettings(sequence_length=1, memory_size=4)
    kinds = {
        "box": (1, base_env.ActionSpec.create_continuous(2), None),
        "branches": (2, base_env.ActionSpec.create_discrete((2, 3)), None),
        "memory": (1, base_env.ActionSpec.create_continuous(2), memory),
    }
    for name, (sensors, actions, memory) in kinds.items():
        actor = SimpleActor([sensor] * sensors, NetworkSettings(hidden_units=8, num_layers=1, memory=memory), actions)
        scramble(actor)
        seen, best = RANDOM.uniform(-1, 1, (STEPS, sensors, 3)).astype(np.float32), []

        def act(batch, state, deterministic, actor=actor, actions=actions):
            for part in actor.modules():
                part._deterministic = deterministic
            masks = torch.ones(len(batch), sum(actions.discrete_branches))
            _, outputs, state = actor.get_action_and_stats(list(torch.tensor(batch).unbind(1)), masks, state)
            taken = outputs["env_action"]
            return taken.continuous if actions.continuous_size else taken.discrete, state

        state = torch.zeros(1, 1, actor.memory_size)
        for step in seen:
            action, state = act(step[None], state, deterministic=True)
            best.append(action[0])
        samples, _ = act(seen[:1].repeat(SAMPLES, 0), torch.zeros(1, SAMPLES, actor.memory_size), deterministic=False)
        spec = base_env.BehaviorSpec([sensor] * sensors, actions)
        policy = SimpleNamespace(actor=actor, behavior_spec=spec, export_memory_size=actor.memory_size)
        ModelSerializer(policy).export_policy_model(str(HERE / f"ml_agents_{name}"))
        np.savez_compressed(HERE / f"ml_agents_{name}.npz", observations=seen.squeeze(), best=best, samples=samples)


if __name__ == "__main__":
    {"rllib": rllib, "ml_agents": ml_agents}[sys.argv[1]]()
