"""Brings what an older version of Stable-Baselines3 saved into the form that today's classes take."""

import re
from itertools import takewhile
from typing import Any

from torch import Tensor

Options = dict[str, Any]
Weights = dict[str, Tensor]

SHARED_LAYERS = "mlp_extractor.shared_net."


def upgrade_policy(options: Options, weights: Weights) -> tuple[Options, Weights]:
    """Returns the `policy_kwargs` and the weights of a policy that computes the same as the saved one."""
    options = dict(options)
    if options.pop("sde_net_arch", None) is not None:
        raise ValueError("it uses sde_net_arch, which Stable-Baselines3 removed in 1.7")
    layers = options.get("net_arch")
    has_old_net_arch = isinstance(layers, list) and dict in map(type, layers)
    if has_old_net_arch or any(name.startswith(SHARED_LAYERS) for name in weights):
        return _without_shared_layers(options, weights)
    return options, weights


def rename_weights(weights: Weights, wanted: Weights) -> Weights:
    """Returns the weights under the names in `wanted`, which is the state of the rebuilt policy."""
    found = dict(weights)
    for name in wanted.keys() - weights.keys():
        # Before 1.7, the actor and the critic had no names of their own for the features extractor.
        if (shared := re.sub(r"^(pi|vf)_features_extractor", "features_extractor", name)) in weights:
            found[name] = weights[shared]
        # Before 1.7, the one layer of a linear ARS policy had no number.
        elif (unnumbered := name.replace("action_net.0.", "action_net.")) in weights:
            found[name] = found.pop(unnumbered)
    return found


def _without_shared_layers(options: Options, weights: Weights) -> tuple[Options, Weights]:
    """Copies into both actor and critic the shared layers that `net_arch` could list before SB3 1.8."""
    shared = list(takewhile(lambda layer: not isinstance(layer, dict), options["net_arch"]))
    separate: dict[str, list[int]] = next(iter(options["net_arch"][len(shared) :]), {})
    renamed = {}
    for name, tensor in weights.items():
        if not (match := re.fullmatch(r"mlp_extractor\.(shared|policy|value)_net\.(\d+)\.(.+)", name)):
            renamed[name] = tensor
            continue
        network, number, rest = match.groups()
        # An activation follows each layer, and has a number too.
        copies, offset = (("policy", "value"), 0) if network == "shared" else ((network,), 2 * len(shared))
        renamed |= {f"mlp_extractor.{copy}_net.{int(number) + offset}.{rest}": tensor for copy in copies}
    return options | {"net_arch": {part: shared + separate.get(part, []) for part in ("pi", "vf")}}, renamed
