import numpy as np
import pytest
import torch
from soundfile import read
from test_perturb_audio import RATE, Attending, folder, listener, one_thread, quick, record, sound  # noqa: F401
from torch import nn

from adv_policies import perturb, perturb_audio
from adv_policies.runs.devices import device_of

pytestmark = [pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"), pytest.mark.usefixtures("quick")]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.activation, self.gru = nn.Tanh(), nn.GRU(16, 16, batch_first=True)

    def forward(self, features):
        return self.gru(self.activation(features).transpose(1, 2))[0].transpose(1, 2)


@pytest.mark.parametrize(("home", "device"), [("cuda", "auto"), ("cpu", "cuda"), ("cuda", "cpu")])
def test_the_model_stays_where_it_is_and_the_success_holds_on_the_cpu(home, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    model, data = listener().to(home), folder(yes_a=(sound(1), RATE))
    assert perturb_audio(model=model, data=data, device=device, out="out")["successes"] == 1
    assert (device_of(model).type, model.training, torch.backends.cuda.matmul.allow_tf32) == (home, True, True)
    saved = np.stack([read(f"out/samples/yes/a.wav/{x}.wav")[0] for x in ("original", "adversarial")])
    maps = perturb.GradCam.of(listener(), saved)(saved).evidence.relu()
    assert record("yes/a")["cosine"] == pytest.approx(float(torch.cosine_similarity(*maps, dim=0)), abs=1e-4)


@pytest.mark.parametrize("middle", [Attending, Recurrent])
def test_every_search_runs_on_a_whole_file_and_resumes_on_the_cpu(middle):
    data = folder(yes_a=(sound(3), RATE), yes_b=(sound(1, seed=1), RATE))
    given = {"model": listener(middle()), "data": data, "method": "whole", "steps": 2, "out": "out"}
    perturb_audio(**given, device="cuda", shard="0/2")
    first = record("yes/a")
    assert (first["prediction_held"], first["cosine"] < 1, first["share_of_threshold"] <= 1.0001) == (True, True, True)
    assert (perturb_audio(**given, device="cpu")["samples"], record("yes/a")) == (2, first)
