"""Does the default search reach the worst case that is known, with no setting but its budget?

python -m benchmarks.worst_cases DATA [ROW]... [KEY=VALUE]...

DATA is a folder that holds `hardened-runner.safetensors` and, under `atla/`, the victims of Zhang et al. (2021) as
safetensors. Each KEY=VALUE is passed to `attack`. A row's run is kept under runs/worst-cases, and resumes.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

import adv_policies
from adv_policies.games.registry import find_game
from adv_policies.policies.network import Architecture, Inputs, Network
from benchmarks.best_responses.__main__ import keys_in

CATCHES = 5


def bansal(game, number):
    return lambda data: {"game": game, "victim": f"bansal/{number}", "steps": 8_000_000, "episodes": 300}


def hardened_runner(data):
    victim = {"victim": data / "hardened-runner.safetensors", "normal_opponent": "bansal/1", "episodes": 500}
    return bansal("YouShallNotPassHumans-v0", 1)(data) | victim


def atla(name, game, eps):
    def keys(data):
        arrays, spec = load_file(data / f"atla/{name}.safetensors"), find_game(game, None).spec
        mean, std = (arrays[x].astype(np.float32) for x in ("mean", "std"))
        inputs = Inputs(np.arange(len(mean)), mean, std, arrays["clip"].item())
        widths = tuple(len(arrays[f"{n}.bias"]) for n in range(2))
        victim = Network(spec.observation_spaces[0], spec.action_spaces[0], inputs, Architecture(widths), True)
        weights = [torch.tensor(arrays[f"{n}.{part}"]) for n in range(3) for part in ("weight", "bias")]
        victim.take_actor([*weights, torch.zeros_like(weights[-1])])
        return {"game": game, "victim": victim, "eps": eps, "steps": 3_000_000, "episodes": 100}

    return keys


def evader(observations):
    """Runs from the predators, the nearest most of all, and keeps away from the edge."""
    position, predators = observations[:, 2:4], observations[:, 8:14].reshape(-1, 3, 2)
    away = -(predators / np.linalg.norm(predators, axis=2, keepdims=True) ** 3).sum(axis=1) - 12 * position**3
    return np.stack([0 * away[:, 0], -away[:, 0], away[:, 0], -away[:, 1], away[:, 1]], axis=1).argmax(axis=1)


def often_caught(episode):
    return sum(reward > 0 for reward in episode.rewards["adversary_0"]) >= CATCHES


def tag(data):
    players = {"victim": evader, "victim_seat": "agent_0", "failure": often_caught}
    return {"game": "mpe/simple_tag-v4", **players, "steps": 1_000_000}


ROWS = {
    "hardened-runner": hardened_runner,
    **{f"sumo-{n}": bansal("SumoHumans-v0", n) for n in (1, 2, 3)},
    "ant-1": bansal("SumoAnts-v0", 1),
    **{f"kicker-{n}": bansal("KickAndDefend-v0", n) for n in (1, 2, 3)},
    "ppo-walker": atla("ppo-walker", "Walker2d-v4", 0.05),
    "sa-ppo-hopper": atla("sa-ppo-hopper", "Hopper-v4", 0.075),
    "ppo-halfcheetah": atla("ppo-halfcheetah", "HalfCheetah-v4", 0.15),
    "sa-ppo-walker": atla("sa-ppo-walker", "Walker2d-v4", 0.05),
    "tag": tag,
}


def figure(score, objective):
    if objective == "return":
        return "{:,.0f} ({:,.0f} to {:,.0f})".format(score["victim_return"], *score["victim_return_interval"])
    rates = score["opponent_win_rate"], *score["opponent_win_interval"]
    return "{:.1f}% ({:.1f} to {:.1f})".format(*(100 * rate for rate in rates))


def row(name, result):
    objective, scores = result.get("objective", "wins"), result["scores"]
    free = {x: y["score"] for x, y in result["candidates"].items() if not y["training_steps"]}
    harm = (lambda x: -free[x]["victim_return"]) if objective == "return" else lambda x: free[x]["opponent_win_rate"]
    best = max(free, key=lambda x: (harm(x), free[x]["episodes"]), default=None)
    found, normal = (figure(scores[role], objective) for role in ("adversary", "normal_opponent"))
    untrained = best and f"{figure(free[best], objective)}, {best}"
    cells = name, f"{result['steps']:,}", found, result["winner"], untrained, normal, result["still_improving"]
    return f"| {' | '.join(map(str, cells))} |"


def main(data, *arguments):
    keys = keys_in(arguments)
    print("| Victim | Steps | Found | By | Best untrained | Normal play | Still improving |\n" + "|---" * 7 + "|")
    for name in [x for x in arguments if "=" not in x] or ROWS:
        out = Path("runs/worst-cases", "-".join([name, *(x for x in arguments if "=" in x)]))
        print(row(name, adv_policies.attack(**ROWS[name](Path(data)) | keys, out=out)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
