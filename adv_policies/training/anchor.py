"""Distils a victim's original behaviour in normal play, while PPO changes how it plays against adversaries.

A long-trained policy sits at a sharp optimum, and the noise of PPO's small batches moves it away. Imitation has no such
noise.
"""

import torch
from gymnasium import spaces

from adv_policies.games.protocol import Array
from adv_policies.policies.network import Network, actor_weights

MINIBATCH = 256


class Anchor:
    def __init__(self, student: Network, teacher: Network) -> None:
        self._student, self._teacher = student, teacher
        self._optimizer = torch.optim.Adam(actor_weights(student.module), fused=True)

    def imitate(self, inputs: Array, memory: Array, learning_rate: float) -> None:
        """Trains the student for one epoch to match the teacher's outputs on these inputs."""
        self._optimizer.param_groups[0]["lr"] = learning_rate
        seen, remembered = torch.from_numpy(inputs), torch.from_numpy(memory)
        with torch.no_grad():
            targets = outputs(self._teacher, seen, remembered)
        for rows in torch.split(torch.randperm(len(seen)), MINIBATCH) if len(seen) else ():
            self._optimizer.zero_grad()
            (outputs(self._student, seen[rows], remembered[rows]) - targets[rows]).square().mean().backward()  # type: ignore[no-untyped-call]
            self._optimizer.step()


def outputs(network: Network, inputs: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    """Returns the network's mean action, or its log-probabilities if the actions are discrete."""
    found: torch.Tensor = network.module.action_net(network.latent(inputs, memory)[0])
    return found if isinstance(network.action_space, spaces.Box) else found.log_softmax(dim=1)
