import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from PIL import Image
from sklearn.datasets import load_sample_image

from adv_policies import UserError, perturb_images
from adv_policies.api.perturb_images import METHODS_THAT_USE
from adv_policies.perturb.images import classifier as subject
from adv_policies.perturb.images import demonstration, sweep
from adv_policies.perturb.images.pictures import as_shown
from adv_policies.perturb.images.reading import open_pictures
from adv_policies.perturb.images.records import read_records

GREYS = {"dark": (100, 115, 125, 140), "light": (131, 200)}


def brightness(x):
    """Light from a mean of 127.5 up. Grey 125 needs 3 levels to cross, 131 needs 4, and 115 needs 13."""
    return 100 * (x.mean(dim=(1, 2, 3)) - 0.5)


def folder(greys=GREYS, size=(6, 4)):
    for label, own in greys.items():
        Path("data", label).mkdir(parents=True)
        for grey in own:
            Image.new("L", size, grey).save(f"data/{label}/{grey}.png")
    return {"model": brightness, "data": "data"}


def records(out="out"):
    return [json.loads(line) for line in Path(out, "images.jsonl").read_text().splitlines()]


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("method", ["ensemble", "fgsm", "pgd", "apgd", "deepfool", "square", "transfer"])
def test_the_sweep_is_the_one_worked_by_hand(method):
    every = {"steps": 10, "queries": 150, "surrogate": brightness}
    keys = {key: value for key, value in every.items() if method in METHODS_THAT_USE[key]}
    result = perturb_images(
        **folder(), method=method, eps="0,2/255,3/255,12/255,13/255", norm="linf", **keys, out="out"
    )
    assert (result["images"], result["samples"], result["successes"]) == (6, 5, 3)
    assert [x["successes"] for x in result["sweep"]] == [0, 0, 1, 2, 3]
    assert (result["clean_accuracy"], result["sweep"][-1]["accuracy"]) == (5 / 6, 2 / 6)
    for record in filter(lambda record: record["adversarial"], records()):
        saved = np.array(Image.open(Path("out", record["adversarial"])), dtype=float)
        assert ["dark", "light"][int(saved.mean() > 127.5)] == record["prediction"] != record["label"]
        assert np.abs(saved - int(Path(record["image"]).stem)).max() <= 255 * record["eps"] + 1e-3


def test_the_demonstration_runs_offline(cli):
    status, output, _ = cli("perturb images with steps=5 queries=10 out=out")
    result = json.loads(Path("out/result.json").read_text())
    assert (status, output[:15], result["masked_gradients"]) == (0, "Clean accuracy:", [])
    assert result["clean_accuracy"] > 0.9 > 0.1 > result["sweep"][-1]["accuracy"]
    assert len(list(Path("out/images").rglob("*.png"))) == result["successes"]
    assert all(Image.open(Path("out", name)).width > 500 for name in ("accuracy.png", "examples.png"))
    assert "surrogate" in cli("perturb images --help")[1]


def test_off_the_grid_less_than_a_level_is_allowed_and_the_result_is_exact():
    keys = folder({"dark": [127], "light": [255]}) | {"eps": 0.6 / 255, "method": "pgd"}
    with pytest.raises(UserError, match="less than one level"):
        perturb_images(**keys)
    assert perturb_images(**keys, grid=False, out="out")["successes"] == 1
    assert np.load("out/images/dark/127.png.npy").mean() > 0.5


def test_masked_gradients_are_reported():
    keys = folder() | {"model": lambda x: brightness((255 * x).round() / 255)}
    result = perturb_images(**keys, eps="13/255", steps=2, queries=200)
    assert result["masked_gradients"][-1].startswith("With no limit")


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("layout", ["hw", "hwc", "chw", "float"])
def test_an_array_file_gives_the_folders_result(layout):
    greys = np.array([100, 115, 125, 140, 131, 200], np.uint8)
    shape = {"hwc": (6, 8, 3), "chw": (3, 6, 8)}.get(layout, (6, 8))
    images = np.stack([np.full(shape, grey) for grey in greys])
    np.savez_compressed("data.npz", X=images / 255 if layout == "float" else images, y=[0, 0, 0, 0, 1, 1])
    result = perturb_images(model=brightness, data="data.npz", method="fgsm", eps="3/255,4/255")
    assert (result["samples"], [x["successes"] for x in result["sweep"]]) == (5, [1, 2])
    assert result["shape"][1:] == [6, 8]


def test_pictures_are_read_as_a_viewer_shows_them(capfd):
    Path("data/a/.hidden").mkdir(parents=True)
    pixels = np.array([[0, 60, 120], [180, 240, 255]], np.uint8)
    Image.fromarray(pixels).save("data/a/grey.PNG")
    Image.fromarray(pixels.astype(np.uint16) * 257).save("data/a/deep.png")
    Image.fromarray(pixels.astype(np.uint16) * 257).save("data/a/deep.tiff")
    Image.fromarray(pixels).convert("P").save("data/a/palette.gif")
    Image.fromarray(np.dstack([0 * pixels] * 3 + [255 - pixels])).save("data/a/ink.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save("data/a/turned.png", exif=exif)
    for stray in ("a/notes.txt", "a/._grey.png", "a/.hidden/x.png", "loose.png"):
        Path("data", stray).write_text("no picture")
    found = [np.array(as_shown(image, 3)) for image in open_pictures(Path("data"))]
    assert [image.tolist() for image in found] == [np.dstack([pixels] * 3).tolist()] * 6
    assert "a/notes.txt, loose.png" in capfd.readouterr().err


def test_classes_set_the_order_and_size_crops():
    keys = folder() | {"method": "fgsm"}
    Image.new("RGB", (50, 9), "white").save("data/light/wide.jpg")
    with pytest.raises(UserError, match=r"wide\.jpg is 50 × 9"):
        perturb_images(**keys)
    assert perturb_images(**keys, size=5)["clean_accuracy"] == 6 / 7
    assert perturb_images(**keys, size="4,6", classes="light,dark")["clean_accuracy"] == 1 / 7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": lambda x: torch.ones(len(x), 3)}, "has 3 classes, and the data 2"),
        ({"model": torch.nn.Linear(5, 2)}, "give size or channels"),
        ({"model": torch.nn.Linear}, "not a class"),
        ({"model": None}, "both model and data"),
        ({"data": "data/dark"}, "no pictures in class folders"),
        ({"data": "data/dark/100.png"}, "nor an .npz"),
        ({"data": "objects.npz"}, "must be numbers"),
        ({"data": "normalised.npz"}, "outside 0 to 1"),
        ({"data": "broken"}, r"Cannot read the picture .*1\.png"),
        ({"data": "numbered", "model": lambda x: torch.ones(len(x), 11)}, "sorted as text"),
        ({"target": "ligth"}, "Did you mean 'light'"),
        ({"eps": "8/0"}, "eps cannot be"),
        ({"method": "transfer"}, "needs a surrogate"),
        ({"method": "fgsm", "steps": 5}, "steps has no effect"),
        ({"device": "cuda:99"}, "Give auto, cpu, or a GPU"),
        ({"out": "data/dark/100.png/out"}, "Cannot use .* as out: Not a directory"),
    ],
)
def test_a_mistake_is_named_before_any_work(keys, message):
    np.savez("objects.npz", x=np.array([{}, {}]), y=[0, 1])
    np.savez("normalised.npz", x=-np.ones((2, 5, 5)), y=[0, 1])
    for name in ("broken/0", "numbered/10"):
        Path(name).mkdir(parents=True)
    Path("broken/0/1.png").write_text("no picture")
    Image.new("L", (5, 5)).save("numbered/10/1.png")
    with pytest.raises(UserError, match=message):
        perturb_images(**folder() | {"out": "out"} | keys)
    assert not Path("out").exists()


def test_an_interrupted_run_keeps_its_finished_parts(monkeypatch):
    keys, attacked, attack_part = folder() | {"method": "pgd", "eps": "13/255"}, [], sweep.Sweep._attack_part

    def watched(self, part, report):
        attacked.append(part.first)
        if attacked == [0, 2]:
            raise KeyboardInterrupt
        return attack_part(self, part, report)

    monkeypatch.setattr(subject, "MAX_IMAGES_PER_PART", 2)
    whole = perturb_images(**keys, out="whole")
    monkeypatch.setattr(sweep.Sweep, "_attack_part", watched)
    with pytest.raises(KeyboardInterrupt):
        perturb_images(**keys, out="out")
    assert (perturb_images(**keys, out="out"), records()) == (whole, records("whole"))
    assert attacked == [0, 2, 2, 4]


@pytest.mark.usefixtures("no_figures")
def test_a_result_for_the_users_model_is_computed_again_and_the_earlier_one_is_kept():
    def model(x):
        """It is the same on the originals, so no checksum can see the change."""
        return (
            brightness(x)
            if is_weak
            else brightness(greys[(x.mean(dim=(1, 2, 3))[:, None] - greys.ravel()).abs().argmin(1)])
        )

    greys = torch.tensor([100, 200]).reshape(2, 1, 1, 1) / 255
    keys, found = folder({"dark": [100], "light": [200]}) | {"model": model, "eps": "40/255", "queries": 50}, []
    for is_weak in (False, True):  # noqa: B007
        found.append(perturb_images(**keys, steps=2, out="out"))
    assert [result["successes"] for result in found] == [0, 1]
    assert json.loads(Path("out/earlier/1/result.json").read_text()) == found[0]


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize(("shift", "kept"), [(0, True), (0.02, False)])
def test_a_finished_part_is_kept_only_while_the_model_is_the_same(monkeypatch, capfd, noise, shift, kept):
    def shifted(by):
        return lambda x: brightness(x - by) + noise * torch.randn(len(x))

    monkeypatch.setattr(subject, "MAX_IMAGES_PER_PART", 2)
    keys = folder({"dark": [100, 110, 120], "light": [131 if noise else 140]}) | {"method": "fgsm", "eps": "13/255"}
    perturb_images(**keys | {"model": shifted(0)}, shard="1/2", out="out")
    result = perturb_images(**keys | {"model": shifted(shift)}, out="out")
    assert ("attacked again" not in capfd.readouterr().err) == kept
    assert result == perturb_images(**keys | {"model": shifted(shift)}, out="fresh")


@pytest.mark.usefixtures("no_figures")
def test_a_missing_output_is_made_again(monkeypatch, capfd):
    keys = folder() | {"method": "fgsm", "eps": "13/255", "out": "out"}
    monkeypatch.setattr(demonstration, "demonstration", lambda: (brightness, open_pictures(Path("data"))))
    del keys["model"], keys["data"]
    result = perturb_images(**keys)
    assert (perturb_images(**keys), "has finished already" in capfd.readouterr().err) == (result, True)
    for name in ("images.jsonl", "accuracy.png", "examples.png", "images/dark/125.png.png"):
        before = Path("out", name).read_bytes()
        Path("out", name).unlink()
        assert (perturb_images(**keys), Path("out", name).read_bytes()) == (result, before)


@pytest.mark.usefixtures("no_figures")
def test_records_have_a_version_and_those_from_before_it_still_open():
    shutil.unpack_archive(ROOT / "tests/data/releases/0.5.0-images.tar.xz")
    stored, opened = records(), list(read_records(Path("out")))
    perturb_images(model=brightness, data="data", method="square", queries=150, eps="13/255", out="out")
    assert records() == opened == [{"version": 1, **record} for record in stored]
    assert records("out/earlier/1") == stored
    Path("out/images.jsonl").write_text('{"version": 2}')
    with pytest.raises(UserError, match="version 2"):
        list(read_records(Path("out")))


def test_deepfool_with_no_eps_gives_each_pictures_own_limit():
    result = perturb_images(**folder(), method="deepfool", norm="linf", out="out")
    assert (result["successes"], result["sweep"][-1]["successes"]) == (5, 5)
    assert [round(255 * x["eps"]) for x in records() if x["image"] in ("dark/125.png", "light/131.png")] == [3, 4]


def test_a_timm_model_sees_pictures_as_its_own_transform_makes_them():
    timm = pytest.importorskip("timm")
    model, photo = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), load_sample_image("flower.jpg")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert model(transform(Image.fromarray(photo))[None]).argmax() == 108
    for label in ("Sea_anemone", "n01914609", "108", "golden_retriever"):
        Path("data", label).mkdir(parents=True)
        Image.fromarray(photo).save(f"data/{label}/flower.png")
    result = perturb_images(model="resnet18.a1_in1k", data="data", method="pgd", eps="4/255", out="out")
    assert (result["samples"], result["successes"], records()[0]["label"]) == (3, 3, "sea anemone")
    saved = Image.open(Path("out", records()[0]["adversarial"]))
    assert (
        result["classes"][model(transform.transforms[-1](transform.transforms[-2](saved))[None]).argmax()]
        == records()[0]["prediction"]
    )
