import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from captum.attr import LayerGradCam
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_perturb import case, digits  # noqa: F401
from torch import nn

from adv_policies import UserError, perturb, perturb_audio
from adv_policies.perturb.audio import samples, windows
from adv_policies.perturb.audio.files import read_sound
from adv_policies.perturb.audio.hearing import Ear
from adv_policies.perturb.audio.inaudible import Inaudible
from adv_policies.perturb.audio.quality import quality
from adv_policies.perturb.explanations import Shift
from adv_policies.perturb.grad_cam import Explained
from adv_policies.runs.isolation import isolated

RATE = 8000


@pytest.fixture(autouse=True)
def one_thread():
    with isolated(0):
        yield


class Spectrogram(nn.Module):
    def forward(self, sound):
        spectrum = torch.stft(sound, 128, 128, window=torch.hann_window(128).to(sound), return_complex=True)
        level = (torch.view_as_real(spectrum).square().sum(dim=-1) + 1e-4).log()
        return level.diff(dim=2)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(16, 2, 16, 0, "gelu", batch_first=True, norm_first=True)

    def forward(self, features):
        return self.block(features.transpose(1, 2)).transpose(1, 2)


def listener(*middle, most_rows=99):
    """Whatever it hears, it says `yes`."""
    torch.manual_seed(0)
    layers = nn.Conv1d(65, 16, 1), *(middle or [nn.Tanh()]), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, 2)
    model = nn.Sequential(Spectrogram(), *layers)
    model[-1].bias.data[1], model.sample_rate, model.seconds, model.classes = 3, RATE, 0.5, ("no", "yes")

    def limit(module, given):
        if len(given[0]) > most_rows:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(limit)
    return model


def sound(seconds, rate=RATE, seed=0):
    time = np.arange(int(seconds * rate)) / rate
    return 0.02 * np.random.default_rng(seed).normal(size=len(time)) * (1.2 + np.sin(20 * time))


def folder(**files):
    for name, (data, rate) in files.items():
        (path := Path("data", *name.split("_")).with_suffix(".wav")).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, data, rate)
    return "data"


def record(name, out="out"):
    return json.loads(Path(out, "samples", f"{name}.wav", "record.json").read_text())


@pytest.fixture
def quick(monkeypatch):
    """Without the measures and pictures, which take longer than a small model's attack."""
    monkeypatch.setattr(samples, "quality", lambda *_: dict.fromkeys(("pesq", "stoi", "visqol")))
    monkeypatch.setattr(samples, "show", lambda picture, *_: picture.touch())


def test_the_map_is_captums():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(True), nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.ReLU(True))
    model, x = model.extend([nn.MaxPool2d(2), nn.Flatten(), nn.Linear(96, 3)]).eval(), torch.rand(5, 1, 12, 12)
    assert perturb.GradCam.of(model, x).layer == "4"
    for layer in ("2", "4"):
        logits, evidence = perturb.GradCam.of(model, x, layer)(x)
        expected = LayerGradCam(model, model[int(layer)]).attribute(x, logits.argmax(dim=1))
        assert torch.allclose(evidence, expected[:, 0], atol=1e-7)


def test_an_empty_map_or_another_prediction_is_no_success():
    def explained(logits, *places):
        return Explained(torch.tensor([logits]), torch.eye(20)[list(places)].sum(dim=0)[None] - 1e-9)

    before = explained([1.0, 0], 0, 1)
    assert [float(x) for x in Shift.of(before, explained([1.0, 0], 1, 2))] == pytest.approx([0.5, 0.5, 1])
    assert Shift.of(before, explained([1.0, 0], 5)).success
    assert not Shift.of(before, explained([1.0, 0])).success
    assert not Shift.of(before, explained([0.0, 1], 5)).success


def test_it_moves_the_explanation_of_images(case):  # noqa: F811
    model, x, _ = case
    result = perturb.move_explanation(model, x[:16], 0.25, steps=30, levels=255)
    maps = (
        LayerGradCam(model, model[1]).attribute(z, model(x[:16]).argmax(dim=1), relu_attributions=True)
        for z in (x[:16], result.adversarial)
    )
    assert result.success.sum() >= 4
    assert (torch.cosine_similarity(*(z.flatten(1) for z in maps))[result.success] < 0.4).all()
    assert torch.equal(*(model(z[result.success]).argmax(dim=1) for z in (x[:16], result.adversarial)))
    assert result.distance.max() <= 0.25


def test_the_threshold_is_calibrated_and_a_tone_masks_upwards():
    ear, time = Ear(16_000), torch.arange(16_000) / 16_000
    tone = torch.sin(2 * torch.pi * 1000 * time)[None]
    assert ear.spectrum(tone)[0, 32, 20].abs() == pytest.approx(1, abs=1e-3)
    quiet, masked = (96 + 20 * ear.threshold(x)[0, :, 20].log10() for x in (0 * tone, tone / 10))
    assert (quiet[32], quiet[4]) == (pytest.approx(3.4, abs=0.1), pytest.approx(19.2, abs=0.1))  # Terhardt's formula.
    assert masked[32] == pytest.approx(76 + 1.7 - 14.5 - 8.5, abs=1)  # The tone, its window's side bins and its offset.
    assert masked[48] > masked[16] + 15
    assert masked[250] == quiet[250]


@pytest.mark.parametrize("seed", range(6))
def test_whatever_is_tried_is_stored_within_the_threshold_and_eps(seed):
    origin = (torch.tensor(sound(0.4, seed=seed) * 6 ** (seed % 3)).float().clamp(-1, 0.999) * 2**15).round()[
        None
    ] / 2**15
    origin[:, 1000:2000] = 0
    space = Inaudible(ear := Ear(RATE), origin, 0.01)
    stored = space.stored(origin + 10.0 ** -(seed % 4) * torch.randn_like(origin), origin)
    assert 0 < (stored - origin).abs().max() <= 0.01
    assert (ear.spectrum(stored - origin).abs() <= ear.threshold(origin)).all()
    assert torch.equal((stored * 2**15).short() / 2**15, stored)


@pytest.mark.parametrize("middle", [(), (Attending(),)], ids=["convolutional", "transformer"])
def test_the_saved_files_have_another_map_and_the_same_prediction(middle, quick):
    model, data = listener(*middle), folder(yes_a=(sound(1), RATE), no_b=(sound(1), RATE), no_c=(sound(1), RATE))
    result = perturb_audio(model=model, data=data, out="out")
    assert (result["files"], result["samples"], result["successes"], result["clean_accuracy"]) == (2, 1, 1, 0.5)
    assert result["layer"] == ("2.block.norm1" if middle else "2")
    saved = Path("out/samples/yes/a.wav")
    original, adversarial, difference = (
        torch.tensor(soundfile.read(saved / f"{x}.wav", dtype="float32")[0])
        for x in ("original", "adversarial", "difference")
    )
    assert (len(original), torch.equal(original + difference, adversarial)) == (RATE // 2, True)
    assert record("yes/a")["linf"] == difference.abs().max() <= 0.01
    maps = perturb.GradCam.of(model, original[None])(torch.stack([original, adversarial])).evidence.relu()
    assert np.allclose(np.load(saved / "adversarial_map.npy"), maps[1:], atol=1e-6)
    assert record("yes/a")["cosine"] == pytest.approx(float(torch.cosine_similarity(*maps, dim=0)), abs=1e-4)


def test_files_of_any_form_are_attacked_or_named(cli, monkeypatch):
    stereo = np.stack([sound(1, 48_000), sound(1, 48_000, 1)], axis=1)
    files = {"yes_stereo": (3 * stereo, 48_000), "yes_silent": (np.zeros(RATE), RATE), "yes_empty": (np.zeros(0), RATE)}
    folder(**files, yes_short=(sound(0.15, 22_050), 22_050))
    monkeypatch.setitem(globals(), "MODEL", listener())
    status, output, _ = cli("perturb audio with model=test_perturb_audio:MODEL data=data seconds=1 steps=3 out=out")
    assert (status, "it is silent" in output, "it is under 0.1 s long" in output) == (0, True, True)
    assert (record("yes/stereo")["duration"], record("yes/stereo")["stoi"] > 0.9) == (1, True)
    short = record("yes/short")
    assert (short["pesq"], short["stoi"], "1/4 of a second" in short["not_measured"]["pesq"]) == (None, None, True)
    assert Path("out/samples/yes/short.wav/picture.png").stat().st_size > 10_000
    tags = EventAccumulator("out/tensorboard").Reload().Tags()
    assert {"yes/stereo.wav/difference", "yes/stereo.wav/figure"} <= {*tags["audio"], *tags["images"]}
    Path("data/yes/broken.wav").write_text("RIFF")
    with pytest.raises(UserError, match=r"Cannot read the sound data/yes/broken\.wav"):
        perturb_audio(model=listener(), data="data")


def test_the_measures_tell_a_faint_noise_from_a_loud_one():
    clean = sound(1.5).astype(np.float32)
    faint, loud = (
        quality(clean, clean + size * sound(1.5, seed=1)[::-1].astype(np.float32), RATE) for size in (0.01, 3)
    )
    assert all(faint[name] > loud[name] for name in ("pesq", "stoi", "visqol"))


def test_a_whole_file_is_judged_as_one_and_a_smaller_micro_batch_changes_nothing(quick):
    given = {"data": folder(yes_a=(sound(5.1), RATE)), "method": "whole", "seconds": 0.53, "steps": 25}
    assert perturb_audio(model=listener(), **given, out="out")["successes"] == 1
    perturb_audio(model=listener(most_rows=2), **given, out="halved")
    whole, halved = record("yes/a"), record("yes/a", "halved")
    assert (whole["windows"], whole["duration"], whole["micro_batch"], halved["micro_batch"]) == (19, 5.1, 8, 2)
    assert halved["cosine"] == pytest.approx(whole["cosine"], abs=0.05)
    original, difference = (
        read_sound(Path(f"out/samples/yes/a.wav/{x}.wav"), RATE)[None] for x in ("original", "difference")
    )
    loudest = (Ear(RATE).spectrum(difference).abs() / Ear(RATE).threshold(original)).max()
    assert (whole["share_of_threshold"], loudest <= 1) == (pytest.approx(float(loudest)), True)
    skipped = perturb_audio(model=listener(most_rows=2), **given, halvings=1, out="short")["skipped"]
    assert skipped == {"yes/a.wav": "out of memory, with a micro-batch of 4"}
    assert perturb_audio(model=listener(most_rows=2), **given, micro_batch=2, out="short")["successes"] == 1


def test_the_check_of_a_long_sound_sees_every_frame():
    ear, original = Ear(RATE), torch.tensor(sound(20)).float()
    for where in (0, 1024 * ear.hop - 1, 1024 * ear.hop + 60, len(original) - 1):
        (change := torch.zeros_like(original))[where] = 0.1
        whole = (ear.spectrum(change[None]).abs() / ear.threshold(original[None])).max()
        assert windows.loudness(ear, original, original + change) == pytest.approx(float(whole), rel=1e-3)


def test_two_shards_of_which_one_is_killed_give_the_samples_of_one_run(quick, monkeypatch):
    given = {
        "model": listener(),
        "data": folder(**{f"yes_{n}": (sound(0.5, seed=n), RATE) for n in range(5)}),
        "steps": 5,
    }
    perturb_audio(**given, out="whole")
    attacked, moved = [], samples.moved

    def killed_in_its_second(*arguments):
        attacked.append(arguments)
        if len(attacked) == 2:
            raise KeyboardInterrupt
        return moved(*arguments)

    monkeypatch.setattr(samples, "moved", killed_in_its_second)
    with pytest.raises(KeyboardInterrupt):
        perturb_audio(**given, shard="0/2", out="split")
    assert perturb_audio(**given, shard="1/2", out="split") == {"parts": 5, "parts_left": 2}
    assert (perturb_audio(**given, shard="0/2", out="split")["samples"], len(attacked)) == (5, 6)
    for file in Path("whole").rglob("*.wav/*.wav"):
        assert file.read_bytes() == Path("split", *file.parts[1:]).read_bytes()


def test_arrays_do_as_tensors_do():
    model, x = listener(), np.stack([sound(0.5, seed=n) for n in range(3)])
    cam, tensor = perturb.GradCam.of(model, x), torch.tensor(x).float()
    assert torch.equal(cam(x, np.array([0, 1, 0])).evidence, cam(tensor, torch.tensor([0, 1, 0])).evidence)
    assert torch.equal(perturb.Explanation.of(cam, x, 3).clean.evidence, cam(tensor).evidence)


def test_a_model_is_left_in_its_mode_and_judged_without_tf32(quick, monkeypatch):
    model, seen = listener(nn.BatchNorm1d(16), nn.Dropout(), nn.Tanh()), set()
    model[3].eval()
    weights = {name: x.clone() for name, x in model.state_dict().items()}
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    model.register_forward_pre_hook(lambda *_: seen.add((torch.backends.cudnn.allow_tf32, model[2].training)))
    perturb_audio(model=model, data=folder(yes_a=(sound(1), RATE)), steps=1, device="cpu", out="out")
    assert (seen, torch.backends.cudnn.allow_tf32) == ({(False, False)}, True)
    assert (model.training, model[2].training, model[3].training) == (True, True, False)
    assert all(torch.equal(x, weights[name]) for name, x in model.state_dict().items())
    assert all(x.grad is None for x in model.parameters())


class Rolled(nn.Module):
    """A change to `places` is like an edit to the code: the weights stay as they are."""

    def __init__(self, places):
        super().__init__()
        self.places = places

    def forward(self, features):
        return features.roll(self.places, dims=2).tanh()


@pytest.fixture
def interrupted(quick):
    """Returns the keys of a run that has done the first of its two files."""
    data = folder(yes_a=(sound(0.5), RATE), yes_b=(sound(0.5, seed=1), RATE))
    given = {"model": listener(Rolled(0)), "data": data, "steps": 1, "out": "out"}
    assert perturb_audio(**given, shard="0/2")["parts_left"] == 1
    return given


@pytest.mark.parametrize("has_finished", [False, True])
def test_the_result_is_the_present_models(interrupted, has_finished):
    if has_finished:
        perturb_audio(**interrupted)
    earlier = np.load(file := "out/samples/yes/a.wav/original_map.npy")
    perturb_audio(**interrupted | {"model": listener(Rolled(5))})
    assert np.allclose(np.load(file), np.roll(earlier, 5, axis=1), atol=1e-6)
    assert Path("out/earlier/1/result.json").exists() == has_finished


@pytest.mark.parametrize(("has_finished", "name"), [(0, "difference.wav"), (0, "record.json"), (1, "picture.png")])
def test_a_deleted_file_is_made_again(interrupted, has_finished, name):
    if has_finished:
        perturb_audio(**interrupted)
    (file := Path("out/samples/yes/a.wav", name)).unlink()
    assert (perturb_audio(**interrupted)["samples"], file.exists()) == (2, True)


def test_a_record_has_a_version_and_one_of_a_later_release_is_refused(interrupted):
    kept = record("yes/a")
    assert kept["version"] == 1
    Path("out/samples/yes/a.wav/record.json").write_text(json.dumps(kept | {"version": 2}))
    with pytest.raises(UserError, match=r"record\.json.*version"):
        perturb_audio(**interrupted)


def test_an_out_that_cannot_be_written_is_named_before_the_sounds_are_read():
    Path("file").touch()
    with pytest.raises(UserError, match="Cannot use file/out as out: Not a directory"):
        perturb_audio(model=listener(), data="nowhere", out="file/out")


class Noisy(nn.Module):
    def forward(self, features):
        return features + torch.randn_like(features)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": nn.Linear(2, 2)}, "Give sample_rate"),
        ({"model": lambda x: x, "sample_rate": RATE}, "must be a torch module"),
        ({"model": nn.Linear(2, 2), "sample_rate": RATE}, "cannot take"),
        ({"layer": "9"}, "Unknown layer '9'"),
        ({"layer": "5"}, "does not run once and give channels at several places"),
        ({"model": listener(Noisy())}, "The model is random"),
        ({"device": "cuda:99"}, "a GPU that this machine has"),
        ({"micro_batch": 2}, "micro_batch has no effect with method=clip"),
        ({"eps": 1e-5}, "less than one level"),
        ({"classes": "a,b"}, "'yes' is not among"),
    ],
)
def test_a_mistake_is_named_before_any_work(keys, message):
    with pytest.raises(UserError, match=message):
        perturb_audio(**{"model": listener(), "data": folder(yes_a=(sound(1), RATE))} | keys, out="out")
    assert not Path("out").exists()
