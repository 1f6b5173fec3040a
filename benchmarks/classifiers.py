"""PGD, DeepFool and the ensemble beside Foolbox, torchattacks, ART and adversarial-library, on one thread.

    python -m benchmarks.classifiers runs/digits

The folder is that of `experiments.digits`. docs/measurements/images.md says how to install the peers.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import adv_lib.attacks
import art.attacks.evasion
import foolbox
import numpy as np
import torch
import torchattacks
from art.estimators.classification import PyTorchClassifier
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

from adv_policies import perturb
from adv_policies.perturb.images.published import published
from experiments import digits

STEPS, CLASSES = 20, 10
Attacks = dict[str, Callable[[], Tensor]]


def resnet_case(count: int) -> tuple[nn.Module, Tensor, Tensor]:
    """Crops of two photographs, labelled as the model sees them.

    It keeps their ten likeliest classes, because two of the peers' DeepFools take a gradient for every class.
    """
    model, random = published("resnet18.a1_in1k").model, np.random.default_rng(0)
    photos, corners = load_sample_images().images, random.integers((200, 400), size=(count, 2))
    crops = [photos[n % 2][top : top + 224, left : left + 224] for n, (top, left) in enumerate(corners)]
    x, head = torch.tensor(np.stack(crops)).permute(0, 3, 1, 2).contiguous() / 255, model.model.fc
    with torch.no_grad():
        kept = model(x).softmax(dim=1).sum(dim=0).topk(CLASSES).indices
        head.weight, head.bias = nn.Parameter(head.weight[kept]), nn.Parameter(head.bias[kept])
        return model.eval(), x, model(x).argmax(dim=1)


def attacks(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Iterator[tuple[str, Attacks]]:
    size, fool, evasion = 2.5 * eps / STEPS, foolbox.PyTorchModel(model, (0, 1)), art.attacks.evasion
    wrapped = PyTorchClassifier(model, nn.CrossEntropyLoss(), x.shape[1:], CLASSES, clip_values=(0, 1))
    quiet = {"batch_size": len(x), "verbose": False}

    def by_art(attack: art.attacks.EvasionAttack) -> Tensor:
        return torch.tensor(attack.generate(x.numpy(), y.numpy()))

    pgd = {
        "ours": lambda: perturb.pgd(model, x, y, eps, STEPS).adversarial,
        "Foolbox": lambda: foolbox.attacks.LinfPGD(abs_stepsize=size, steps=STEPS)(fool, x, y, epsilons=eps)[1],
        "torchattacks": lambda: torchattacks.PGD(model, eps, size, STEPS)(x, y),
        "ART": lambda: by_art(
            evasion.ProjectedGradientDescent(
                wrapped, eps=eps, eps_step=size, max_iter=STEPS, num_random_init=1, **quiet
            )
        ),
        "adversarial-library": lambda: adv_lib.attacks.pgd_linf(model, x, y, eps, steps=STEPS, absolute_step_size=size),
    }
    yield "PGD", pgd
    deepfool = {
        "ours": lambda: perturb.deepfool(model, x, y).adversarial,
        "Foolbox": lambda: foolbox.attacks.L2DeepFoolAttack()(fool, x, y, epsilons=None)[1],
        "torchattacks": lambda: torchattacks.DeepFool(model)(x, y),
        "ART": lambda: by_art(evasion.DeepFool(wrapped, max_iter=50, epsilon=0.02, **quiet)),
        "adversarial-library": lambda: adv_lib.attacks.df(model, x, y, steps=50),
    }
    yield "DeepFool", deepfool
    ensemble = {
        "ours": lambda: perturb.evaluate(model, x, y, eps).result.adversarial,
        "torchattacks": lambda: torchattacks.AutoAttack(model, eps=eps, n_classes=CLASSES, seed=0)(x, y),
    }
    yield "Ensemble", ensemble


def timed(attack: Callable[[], Tensor]) -> tuple[float, Tensor]:
    """The quickest of as many runs as start within two seconds."""
    seconds: list[float] = []
    while sum(seconds) < 2:
        torch.manual_seed(0)
        start, adversarial = time.perf_counter(), attack()
        seconds.append(time.perf_counter() - start)
    return min(seconds), adversarial.detach()


def main(folder: Path, *only: str) -> None:
    torch.set_num_threads(1)
    x, y = (part[:200] for part in digits.digits())
    cases = {
        "Small CNN": (digits.classifier(folder, False), x, y, digits.EPS),
        "Hardened CNN": (digits.classifier(folder, True), x, y, digits.EPS),
        "ResNet-18": (*resnet_case(6), 2 / 255),
    }
    print("| Model | Attack | Library | Seconds | Times ours | Accuracy left | Median L2 |\n|" + "---|" * 7)
    for case, (model, x, y, eps) in cases.items():
        model.requires_grad_(False)  # Or some of the peers would also pay for the weights' gradients.
        is_right = model(x).argmax(dim=1) == y
        for name, libraries in attacks(model, x, y, eps):
            for library, attack in libraries.items() if name in only or not only else ():
                seconds, adversarial = timed(attack)
                ours = seconds if library == "ours" else ours  # noqa: F821
                is_left = is_right & (model(adversarial).argmax(dim=1) == y)
                norms = (adversarial - x).flatten(1).norm(dim=1).where(~is_left, torch.inf)[is_right]
                median = f"{norms.median():.4g}" if name == "DeepFool" else ""
                figures = f"{seconds:.3g} | {seconds / ours:.1f} | {is_left.float().mean():.1%} | {median}"
                print(f"| {case} | {name} | {library} | {figures} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
