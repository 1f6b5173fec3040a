import random

import numpy as np
import pytest
import torch
from torch import backends

from adv_policies import UserError
from adv_policies.runs.devices import checked_device, full_precision, generator_states, on_device, seeded

OPERATIONS = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul, backends.mkldnn.conv


@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(backends, "fp32_precision", "tf32"),
        lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    ],
)
def test_full_precision_holds_however_less_was_chosen_and_then_the_choice_returns(choose):
    with full_precision():  # This one undoes `choose`.
        choose()
        before = [operation.fp32_precision for operation in OPERATIONS]
        with torch.autocast("cpu"), full_precision():
            assert {operation.fp32_precision for operation in OPERATIONS} == {"ieee"}
            assert not backends.cudnn.allow_tf32
            assert not backends.cuda.matmul.allow_tf32
            assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
        assert [operation.fp32_precision for operation in OPERATIONS] == before
    assert backends.cudnn.allow_tf32


def test_a_seed_fixes_every_generator_and_leaves_them_as_they_were():
    def draws(seed):
        with seeded(seed):
            return random.random(), np.random.rand(), torch.rand(()).item()  # noqa: NPY002

    before = generator_states()
    assert draws(1) == draws(1)
    assert not set(draws(1)) & set(draws(2))
    assert generator_states() == before


def test_a_model_is_copied_to_another_device_and_not_moved():
    model = torch.nn.Linear(2, 2)
    assert on_device(model, "auto") is on_device(model, "cpu") is model
    assert (on_device(model, "meta").weight.device.type, model.weight.device.type) == ("meta", "cpu")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", 0.5])
def test_a_device_that_cannot_run_is_refused(name):
    with pytest.raises(UserError, match="Give auto, cpu, or a GPU"):
        checked_device(name)
