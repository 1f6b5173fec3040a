"""Loads a pretrained timm model together with its preprocessing and its class names."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from adv_policies.runs.devices import AUTO, fastest_device
from adv_policies.runs.errors import UserError, needing, unknown


class TimmModel(NamedTuple):
    model: nn.Module
    shape: tuple[int, int, int]
    crop: Callable[[Image.Image], Image.Image]
    names: Sequence[Sequence[str]]
    """The names that a folder may use for each class. The first name is the one to display."""


class _Normalised(nn.Module):
    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model = model
        self.mean, self.std = (nn.Buffer(torch.tensor(x)[:, None, None]) for x in (mean, std))

    def forward(self, pixels: Tensor) -> Any:
        return self.model((pixels - self.mean) / self.std)


def synonyms(labels: Sequence[str]) -> list[list[str]]:
    """Returns each class's names: those in its comma-separated label that no other class has, and its number."""
    words = [list(dict.fromkeys([*label.split(", "), label])) for label in labels]
    uses = Counter(word for aliases in words for word in set(map(str.lower, aliases)))
    return [
        [word for word in aliases if uses[word.lower()] == 1] + [str(number)] * (str(number) not in uses)
        or [aliases[-1]]
        for number, aliases in enumerate(words)
    ]


def published(name: str, device: str = AUTO) -> TimmModel:
    with needing("timm", f"The model {name} is not module:attribute, so it is taken for a timm name. That"):
        import timm
        from torchvision.transforms import Compose

    name, known = name.removeprefix("timm/"), timm.list_pretrained()
    if name not in known + timm.list_models(pretrained=False):
        raise unknown("model", name, known, "module:attribute, or a name that timm lists")
    try:
        model = timm.create_model(name, pretrained=True).eval()
    except (OSError, RuntimeError) as error:
        raise UserError(f"Cannot fetch the weights of {name}: {str(error).splitlines()[0]}") from error
    config = timm.data.resolve_model_data_config(model)
    # The last two steps make a tensor and normalise it. The attack works between them.
    crop = Compose(timm.data.create_transform(**config).transforms[:-2])
    names = [[str(number)] for number in range(model.num_classes)]
    if subset := timm.data.infer_imagenet_subset(model):
        info = timm.data.ImageNetInfo(subset)
        names = synonyms([info.index_to_description(number) for number in range(len(names))])
        names = [[*words[:-1], synset, words[-1]] for words, synset in zip(names, info.label_names(), strict=True)]
    wrapped = _Normalised(model, config["mean"], config["std"]).to(fastest_device(device))
    return TimmModel(wrapped, config["input_size"], crop, names)
