"""`perturb audio`'s search beside a plain loop: 50 steps of Adam on the samples, with the Audio-XAI project's settings.

    python -m benchmarks.explanations runs/speech

The folder is that of `experiments.speech`. Both run on one thread, and are judged on 16-bit samples.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adv_policies.perturb import Explanation, GradCam
from adv_policies.perturb.audio.hearing import FULL_SCALE, Ear
from adv_policies.perturb.audio.quality import quality
from adv_policies.perturb.audio.windows import Listener, loudness, moved
from adv_policies.perturb.explanations import Shift
from experiments import speech

EPS, STEPS, CLIPS = 0.01, 100, 10


def ours(listener: Listener, sound: Tensor) -> Tensor:
    return moved(listener, sound, listener.explain(sound), EPS, STEPS, 0, lambda *_: None)[0]


def plain(listener: Listener, sound: Tensor) -> Tensor:
    ear, x, clean = listener.ear, sound[None], listener.explain(sound)
    label, threshold = clean.logits.argmax(dim=1), ear.threshold(x)
    change = (1e-4 * torch.randn_like(x)).requires_grad_()
    optimiser = torch.optim.Adam([change], 1e-3)
    for _ in range(50):
        logits, evidence = listener.cam(x + change, label)
        cosine = torch.cosine_similarity(evidence.relu().flatten(1), clean.evidence.relu().flatten(1))
        heard = (ear.spectrum(change).abs().square() - threshold.square()).relu().sum()
        optimiser.zero_grad()
        (cosine + heard + 100 * (1 - logits[0, label] + logits[0, 1 - label]).relu()).backward()
        optimiser.step()
        change.data.clamp_(-EPS, EPS)
    return (FULL_SCALE * (sound + change.detach()[0])).round() / FULL_SCALE


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    print("| Model | Search | Seconds a clip | Moved | And under the threshold | Cosine | PESQ |\n|" + "---|" * 7)
    for design in ("strided", "shallow", "whisper"):
        model = speech.classifier(folder, design)
        sounds, _ = speech.clips(folder / "held-out", model.sample_rate)
        listener = Listener(GradCam.of(model, sounds[:1]), Ear(model.sample_rate), sounds.shape[1], 1)
        for search in (ours, plain):
            rows = []
            for sound in sounds[:: len(sounds) // CLIPS]:
                start, found = time.perf_counter(), search(listener, sound)
                seconds, clean = time.perf_counter() - start, Explanation.of(listener.cam, sound[None], 1).clean
                shift = Shift.of(clean, listener.explain(found, clean.logits.argmax(dim=1)))
                is_masked = loudness(listener.ear, sound, found) <= 1.0001
                pesq = quality(sound.numpy(), found.numpy(), model.sample_rate)["pesq"]
                rows.append(
                    [seconds, bool(shift.success), bool(shift.success) and is_masked, float(shift.cosine), pesq]
                )
            (seconds, won, masked, *_), (*_, cosine, pesq) = np.mean(rows, axis=0), np.median(rows, axis=0)
            figures = f"{seconds:.2f} | {won:.0%} | {masked:.0%} | {cosine:.2f} | {pesq:.2f}"
            print(f"| {design} | {search.__name__} | {figures} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
