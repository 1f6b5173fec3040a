"""Compares our actions with those of SB3's own `predict` under its own wrappers, on generated models.

    python benchmarks/differential.py [MODELS [FIRST_SEED]]

Each seed fixes an algorithm, spaces, policy_kwargs and wrappers. The model is trained for a few steps, and then played
from its zip, as a live object, and where SB3's guide has a recipe for it, as an ONNX file. A key is given only after a
message has asked for it.
"""

import contextlib
import io
import random
import re
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import patch

import gymnasium
import numpy as np
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn
from torch.distributions import Distribution

import adv_policies

OBSERVATIONS = {
    "vector": lambda: spaces.Box(np.float32([-5, 0, 2]), np.float32([20, 1, 3])),
    "unbounded float64": lambda: spaces.Box(-np.inf, np.inf, (4,), np.float64),
    "matrix": lambda: spaces.Box(-3, 7, (2, 3)),
    "whole numbers": lambda: spaces.Box(0, 9, (3,), np.int64),
    "image": lambda: spaces.Box(0, 255, (36, 40, 3), np.uint8),
    "image, channels first": lambda: spaces.Box(0, 255, (1, 36, 36), np.uint8),
    "dict of boxes": lambda: spaces.Dict([("b", spaces.Box(0, 9, (2,))), ("a", spaces.Box(-4, 1, (3,)))]),
    "dict with an image": lambda: spaces.Dict(a=spaces.Box(-4, 1, (3,)), b=OBSERVATIONS["image"]()),
    "dict with a choice": lambda: spaces.Dict(a=spaces.Box(-4, 1, (3,)), b=spaces.Discrete(3)),
    "discrete": lambda: spaces.Discrete(5),
    "multi-discrete": lambda: spaces.MultiDiscrete([2, 4]),
    "multi-binary": lambda: spaces.MultiBinary(4),
}
ACTIONS = {
    "unit box": lambda: spaces.Box(-1, 1, (2,)),
    "box": lambda: spaces.Box(np.float32([-2, 10]), np.float32([2, 30])),
    "matrix box": lambda: spaces.Box(-3, 3, (2, 2)),
    "discrete": lambda: spaces.Discrete(4),
    "discrete from -1": lambda: spaces.Discrete(4, start=-1),
    "multi-discrete": lambda: spaces.MultiDiscrete([2, 3]),
    "multi-binary": lambda: spaces.MultiBinary(3),
}
BOXES, ON_POLICY = ["unit box", "box", "matrix box"], {"n_steps": 4, "batch_size": 12}
OFF_POLICY = {"buffer_size": 20, "learning_starts": 6, "batch_size": 4}
ALGORITHMS = {
    "PPO": (sb3.PPO, list(ACTIONS), ON_POLICY | {"n_epochs": 1}),
    "A2C": (sb3.A2C, list(ACTIONS), {}),
    "TRPO": (contrib.TRPO, list(ACTIONS), ON_POLICY | {"n_critic_updates": 1, "cg_max_steps": 1}),
    "MaskablePPO": (contrib.MaskablePPO, ["discrete", "multi-discrete", "multi-binary"], ON_POLICY | {"n_epochs": 1}),
    "RecurrentPPO": (contrib.RecurrentPPO, list(ACTIONS), ON_POLICY | {"n_epochs": 1}),
    "SAC": (sb3.SAC, BOXES[:2], OFF_POLICY),
    "TD3": (sb3.TD3, BOXES[:2], OFF_POLICY),
    "DDPG": (sb3.DDPG, BOXES[:2], OFF_POLICY),
    "TQC": (contrib.TQC, BOXES[:2], OFF_POLICY),
    "CrossQ": (contrib.CrossQ, BOXES[:2], OFF_POLICY),
    "DQN": (sb3.DQN, ["discrete", "discrete from -1"], OFF_POLICY | {"exploration_final_eps": 0.3}),
    "QRDQN": (contrib.QRDQN, ["discrete"], OFF_POLICY | {"exploration_final_eps": 0.3}),
    "ARS": (contrib.ARS, [*BOXES[:2], "discrete"], {"n_delta": 1, "zero_policy": False}),
}
ACTOR_CRITICS = "PPO", "A2C", "TRPO", "MaskablePPO", "RecurrentPPO"
ACTIVATIONS = nn.Tanh, nn.ReLU, nn.ELU, nn.GELU, nn.Softsign, nn.Identity, partial(nn.LeakyReLU, 0.3)
ENVS, STEPS, SAMPLES = 3, 9, 1000


class Recorder(gymnasium.Env):
    """Shows random observations and masks, and keeps the last observation and action."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = OBSERVATIONS[observations](), ACTIONS[actions]()
        self.drawn_from = OBSERVATIONS[observations]()  # VecNormalize changes a Dict's bounds in place.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.drawn_from.seed(int(self.np_random.integers(2**31)))
        self.steps_left = self.np_random.integers(3, 7)
        return self.show(), {}

    def step(self, action):
        self.action, self.steps_left = action, self.steps_left - 1
        return self.show(), self.np_random.normal(), bool(self.steps_left == 0), False, {}

    def show(self):
        space, self.shown = self.action_space, self.drawn_from.sample()
        width = spaces.flatdim(space) * (2 if isinstance(space, spaces.MultiBinary) else 1)
        self.legal = np.arange(width) != self.np_random.integers(width)
        return self.shown

    def action_masks(self):
        return self.legal


class CountingFromZero(gymnasium.ActionWrapper):
    """SB3's guide advises this for a `Discrete` with a `start`."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Discrete(env.action_space.n)

    def action(self, action):
        return action + self.env.action_space.start


class Case:
    """A generated model, with the environment that it was trained in."""

    def __init__(self, seed, attempt):
        self.seed, self.name = seed, list(ALGORITHMS)[seed % len(ALGORITHMS)]
        draw = random.Random(f"{seed} {attempt}")
        self.algorithm, actions, arguments = ALGORITHMS[self.name]
        # Neither has a policy for a Dict or a picture.
        is_flat_only = self.name in ("ARS", "CrossQ")
        self.observations = draw.choice([x for x in OBSERVATIONS if not (is_flat_only and re.search("dict|image", x))])
        self.actions = draw.choice(actions)
        self.game = partial(Recorder, self.observations, self.actions)
        self.wraps_actions = self.actions in (*BOXES[1:], "discrete from -1") and draw.random() < 0.5
        self.wraps_actions |= self.name == "DQN" and self.actions == "discrete from -1"  # It cannot train otherwise.
        self.wrappers, self.normaliser = self._draw_wrappers(draw), None
        self.arguments = arguments | self._draw_arguments(draw)
        self.policy = self._draw_policy(draw)

    def __str__(self):
        wrappers = [(wrapper.__name__, arguments) for wrapper, arguments in self.wrappers]
        parts = self.name, self.policy, self.observations, self.actions, self.wraps_actions, wrappers
        return f"seed {self.seed}: {parts} {self.arguments}"

    def train(self):
        self.raw = DummyVecEnv([self._make_env] * (1 if self.name == "ARS" else ENVS))
        env = self.raw
        for wrapper, arguments in self.wrappers:
            env = wrapper(env, **arguments)
            self.normaliser = env if wrapper is VecNormalize else self.normaliser
        self.model = self.algorithm(self.policy, env, seed=self.seed, device="cpu", **self.arguments)
        self.model.set_logger(Logger(None, []))
        self.model.learn(12)
        with torch.no_grad():  # SB3's first weights give nearly the same action everywhere.
            for weights in self.model.policy.parameters():
                weights.add_(torch.randn_like(weights) * (weights[0].numel() if weights.ndim > 1 else 9) ** -0.5 / 2)
        self.model.save("model.zip")
        if self.normaliser:
            self.normaliser.save("vecnormalize.pkl")
            self.normaliser.training = False

    def play(self):
        """Returns what the innermost environments showed and were given at each step of SB3's own play."""
        env, games, steps = self.model.get_env(), [x.unwrapped for x in self.raw.envs], []
        seen, state, starts = env.reset(), None, np.ones(env.num_envs, bool)
        self.first_seen = repeated(seen, 1)
        for _ in range(STEPS):
            shown, legal = stacked([x.shown for x in games]), np.stack([x.legal for x in games])
            masks = {"action_masks": legal} if self.name == "MaskablePPO" else {}
            actions, state = self.model.predict(seen, state, starts, deterministic=True, **masks)
            seen, _, ends, _ = env.step(actions)
            steps.append((shown, legal, starts, np.stack([x.action for x in games])))
            starts = ends
        return steps

    def samples(self, legal):
        """Returns SB3's samples for the first observation of `play`, as the game would be given them."""
        model, masks = self.model, {"action_masks": legal} if self.name == "MaskablePPO" else {}
        if model.use_sde:
            model.policy.reset_noise(SAMPLES)
        if "DQN" in self.name:  # It explores in all of a batch or in none of it.
            actions = np.concatenate([model.predict(self.first_seen)[0] for _ in range(SAMPLES // 4)])
        else:
            actions = model.predict(repeated(self.first_seen, SAMPLES), **masks)[0]
        return np.stack([self.raw.envs[0].action(x) for x in actions]) if self.wraps_actions else actions

    def _make_env(self):
        if not self.wraps_actions:
            return self.game()
        if self.actions in BOXES:
            return gymnasium.wrappers.RescaleAction(self.game(), np.float32(-1), np.float32(1))
        return CountingFromZero(self.game())

    def _draw_wrappers(self, draw):
        wrappers, kind = [], self.observations
        can_normalise = not re.search("discrete|binary", kind)
        if draw.random() < 0.6:
            arguments = {"norm_obs": can_normalise and draw.random() < 0.8, "clip_obs": draw.choice([1.2, 10])}
            only_some = kind == "dict with a choice" or ("dict" in kind and draw.random() < 0.6)
            wrappers.append((VecNormalize, arguments | ({"norm_obs_keys": ["a"]} if only_some else {})))
        if can_normalise and kind != "dict with a choice" and draw.random() < 0.4:
            order = draw.choice([None, "first"]) if kind == "matrix" else None
            wrappers.append((VecFrameStack, {"n_stack": draw.choice([2, 4]), "channels_order": order}))
        draw.shuffle(wrappers)
        return wrappers

    def _draw_arguments(self, draw):
        name, options = self.name, {"activation_fn": draw.choice(ACTIVATIONS)}
        critic = "vf" if name in ACTOR_CRITICS else "qf"
        apart = [] if name in ("DQN", "QRDQN", "ARS") else [{"pi": [7, 5], critic: [3]}]
        options["net_arch"] = draw.choice([[8], [6, 9], *apart])
        use_sde = self.actions in BOXES and name in (*ACTOR_CRITICS, "SAC", "TQC", "CrossQ") and draw.random() < 0.4
        choices = {}
        if name in ACTOR_CRITICS:
            choices |= {"ortho_init": [False], "share_features_extractor": [False]}
        if use_sde:
            choices |= {"log_std_init": [-4, -1], "use_expln": [True]}
            choices |= {"full_std": [False], "squash_output": [True]} if name in ACTOR_CRITICS else {}
        if name == "RecurrentPPO":
            options["lstm_hidden_size"] = 6
            choices |= {"n_lstm_layers": [2], "enable_critic_lstm": [False], "lstm_kwargs": [{"bias": False}]}
        choices |= {"n_critics": [1, 3]} if name in ("SAC", "TD3", "CrossQ") else {}
        choices |= {"n_quantiles": [5]} if name in ("TQC", "QRDQN") else {}
        choices |= {"batch_norm": [False], "renorm_warmup_steps": [50_000]} if name == "CrossQ" else {}
        choices |= {"with_bias": [False], "squash_output": [False]} if name == "ARS" else {"normalize_images": [False]}
        options |= {key: draw.choice(values) for key, values in choices.items() if draw.random() < 0.4}
        return {"policy_kwargs": options} | ({"use_sde": True} if use_sde else {})

    def _draw_policy(self, draw):
        options, space = self.arguments["policy_kwargs"], OBSERVATIONS[self.observations]()
        if self.name == "ARS" and draw.random() < 0.5:
            del options["net_arch"], options["activation_fn"]
            return "LinearPolicy"
        kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
        if "image" in self.observations:
            normalises = any(x.get("norm_obs") and "norm_obs_keys" not in x for _, x in self.wrappers)
            if normalises:  # SB3 no longer knows it for a picture.
                return ("Mlp" if kind == "Cnn" else kind) + "Lstm" * (self.name == "RecurrentPPO") + "Policy"
            options.pop("normalize_images", None)
            options["features_extractor_kwargs"] = {"features_dim" if kind == "Cnn" else "cnn_output_dim": 8}
        return kind + "Lstm" * (self.name == "RecurrentPPO") + "Policy"


class Exportable(nn.Module):
    """The recipes of SB3's guide to exporting: the whole policy, or for SAC and its like only the actor."""

    def __init__(self, model):
        super().__init__()
        self.network = getattr(model.policy, "actor", model.policy)
        self.how = {} if isinstance(model, sb3.TD3) else {"deterministic": True}
        space = model.observation_space
        self.names = list(space) if isinstance(space, spaces.Dict) else None

    def forward(self, *inputs):
        return self.network(dict(zip(self.names, inputs, strict=True)) if self.names else inputs[0], **self.how)


def export_as_sb3_advises(case):
    """Returns the value of `action_scaling` that our manual gives for the file."""
    network, (example, _) = Exportable(case.model).eval(), case.model.policy.obs_to_tensor(case.first_seen)
    inputs = tuple(example[key].float() for key in network.names) if network.names else (example.float(),)
    # The newer exporter cannot translate the checks that torch's distributions make.
    with contextlib.redirect_stdout(io.StringIO()), patch.object(Distribution, "_validate_args", new=False):
        # The older exporter is far quicker. The newer one puts the weights in a file of their own.
        torch.onnx.export(
            network, inputs, "model.onnx", input_names=network.names or ["input"], dynamo=case.seed % 5 == 0
        )
    return "rescale" if case.wraps_actions or case.model.policy.squash_output else "clip"


def stacked(observations):
    first = observations[0]
    return (
        {key: stacked([x[key] for x in observations]) for key in first}
        if isinstance(first, dict)
        else np.stack(observations)
    )


def repeated(batch, rows):
    """Returns a batch of copies of the first row."""
    return (
        {key: repeated(x, rows) for key, x in batch.items()} if isinstance(batch, dict) else batch[:1].repeat(rows, 0)
    )


def load_as_asked(source, case, answers, counts):
    """Loads the policy, and gives the true value of any key that a refusal asks for."""
    given = {}
    while True:
        try:
            return adv_policies.load_policy(source, case.game, **given)
        except adv_policies.UserError as error:
            asked = [key for key in answers if key not in given and re.search(f"{key}(=| is required)", str(error))]
            if not asked:
                raise
            given[asked[0]] = answers[asked[0]]
            counts[f"asked for {asked[0]}"] += 1


def assert_same_play(policy, steps):
    state = None
    for shown, legal, starts, expected in steps:
        actions, state = policy.predict(shown, state, starts, deterministic=True, action_masks=legal)
        np.testing.assert_allclose(actions, expected, rtol=1e-3, atol=1e-3)


def assert_same_distribution(ours, theirs):
    """The means and the variances must agree within five standard errors."""
    ours, theirs = ours.astype(float), theirs.astype(float)
    centre = theirs.mean(axis=0)
    for power in (1, 2):
        first, second = (ours - centre) ** power, (theirs - centre) ** power
        spread = np.maximum(first.var(axis=0), second.var(axis=0))
        error = np.sqrt(spread / len(first) + spread / len(second))
        assert (abs(first.mean(axis=0) - second.mean(axis=0)) <= 5 * error + 1e-3**power).all(), (power, ours, theirs)


def trained_case(seed):
    """Draws again where SB3 cannot train a model, such as SAC with frames stacked after normalisation."""
    for attempt in range(100):
        case = Case(seed, attempt)
        with contextlib.suppress(ValueError, TypeError, IndexError, RuntimeError, AssertionError):
            case.train()
            return case
    raise RuntimeError(f"SB3 cannot train any model of seed {seed}.")


def compare(case, with_onnx=True):
    """Raises if we differ from SB3 on this model. It reads and writes files in the current folder. Returns counts."""
    counts = Counter()
    steps = case.play()
    shown, legal = (repeated(x, SAMPLES) for x in steps[0][:2])
    samples = case.samples(legal)
    frames = next((x["n_stack"] for wrapper, x in case.wrappers if wrapper is VecFrameStack), 1)
    answers = {"frame_stack": frames, "statistics": "vecnormalize.pkl" if case.normaliser else "none"}
    for kind, source in {"zip": "model.zip", "live model": case.model}.items():
        policy = load_as_asked(source, case, answers, counts)
        assert_same_play(policy, steps)
        policy.seed(case.seed)
        assert_same_distribution(policy.predict(shown, action_masks=legal)[0], samples)
        counts[kind] += 1
    # An export does not record the wrapper that shifts a Discrete, and the guide has no recipe for masks or memory.
    has_recipe = case.name not in ("MaskablePPO", "RecurrentPPO", "ARS") and case.actions != "discrete from -1"
    if with_onnx and has_recipe:
        answers["action_scaling"] = export_as_sb3_advises(case)
        assert_same_play(load_as_asked("model.onnx", case, answers, counts), steps)
        counts["ONNX file"] += 1
    counts["that sample"] += bool(np.ptp(samples, axis=0).max() > 1e-3)
    counts.update([case.name, *(wrapper.__name__ for wrapper, _ in case.wrappers)])
    return counts


def main(models=1300, first_seed=0):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    totals, failures = Counter(), 0
    for seed in range(first_seed, first_seed + models):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(Path(folder)):
            case = trained_case(seed)
            try:
                totals += compare(case)
            except Exception as error:
                failures += 1
                print(
                    case,
                    "\n   ",
                    type(error).__name__,
                    " ".join(str(error).split())[:400],
                    repr(error.__cause__)[:300],
                    flush=True,
                )
    print(*(f"{count:6,} {name}" for name, count in sorted(totals.items())), sep="\n")
    print(f"{failures} of {models:,} models differed or were refused.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
