"""Makes a policy play on the device that the user chose."""

from copy import copy, deepcopy

from torch import nn

from adv_policies.policies.external import Function, Predictor
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.devices import AUTO, on_device
from adv_policies.runs.errors import UserError


def placed(policy: Policy, device: str) -> Policy:
    """Returns a policy that plays on the device. The user's own network stays where it is."""
    if device == AUTO:
        return policy
    moved = policy.fresh_copy()
    if isinstance(moved, ActionRepeat):
        moved.inner = placed(moved.inner, device)
    elif isinstance(moved, Network):
        moved.play_on(device)
    elif isinstance(moved, Function) and isinstance(moved.function, nn.Module):
        moved.function = on_device(moved.function, device)
    elif isinstance(moved, Predictor) and isinstance(moved.model, nn.Module):
        moved.model = on_device(_copy_of(moved.model), device)
    else:
        raise UserError(f"device is for a torch network, and {policy.origin.name} is not one. Leave it out.")
    return moved


def _copy_of(model: nn.Module) -> nn.Module:
    """SB3's distributions keep tensors from their last call, which torch refuses to copy. Each call replaces them."""
    distributions = [part.action_dist for part in model.modules() if hasattr(part, "action_dist")]
    return deepcopy(model, {id(x): copy(x) for x in distributions})
