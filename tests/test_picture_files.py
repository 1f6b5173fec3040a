"""Each way of saving the same pictures gives the same pixels, or a message that names the cause."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adv_policies import UserError
from adv_policies.perturb.images.pictures import as_shown
from adv_policies.perturb.images.reading import open_pictures

GREY = np.random.default_rng(0).integers(0, 256, (16, 24), dtype=np.uint8)
RGB = np.dstack([GREY] * 3)
PICTURE = Image.fromarray(GREY)
DEEP = Image.fromarray(GREY.astype(np.uint16) * 257)

EXACT = {
    "rgb.png": (PICTURE.convert("RGB"), {}),
    "rgba.png": (PICTURE.convert("RGBA"), {}),
    "la.png": (PICTURE.convert("LA"), {}),
    "palette.png": (PICTURE.convert("P"), {}),
    "animated.png": (PICTURE, {"save_all": True, "append_images": [PICTURE.rotate(9)]}),
    "animated.gif": (PICTURE, {"save_all": True, "append_images": [PICTURE.rotate(9)]}),
    "really a png.jpg": (PICTURE, {"format": "PNG"}),
    "é, 猫.BMP": (PICTURE, {}),
    "lzw.tif": (PICTURE, {"compression": "tiff_lzw"}),
    "cmyk.tif": (PICTURE.convert("RGB").convert("CMYK"), {}),
    "big-endian.tif": (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), {}),
    "lossless.webp": (PICTURE, {"lossless": True}),
    "lossless.jp2": (PICTURE, {}),
    "rgb.ppm": (PICTURE.convert("RGB"), {}),
    "deep.pgm": (DEEP, {}),
}
LOSSY = {
    "plain.jpeg": (PICTURE, {"quality": 100}),
    "progressive.jpg": (PICTURE.convert("RGB"), {"quality": 100, "progressive": True}),
    "cmyk.jpg": (PICTURE.convert("RGB").convert("CMYK"), {"quality": 100}),
    "two frames.jpg": (PICTURE, {"format": "MPO", "quality": 100, "save_all": True, "append_images": [PICTURE]}),
    "plain.avif": (PICTURE, {"quality": 100}),
}
ARRAYS = {
    "grey": GREY,
    "one channel first": GREY[None],
    "one channel last": GREY[..., None],
    "channels first": RGB.transpose(2, 0, 1),
    "opaque": np.dstack([RGB, np.full_like(GREY, 255)]),
    "int64": RGB.astype(int),
    "uint16": RGB.astype(np.uint16) * 257,
    "float16": (RGB / 255).astype(np.float16),
    "big-endian": (RGB / 255).astype(">f4"),
}


def read(path):
    return np.array([as_shown(image, 3) for image in open_pictures(Path(path))], dtype=int)


def saved(name):
    Path("data/a").mkdir(parents=True)
    image, options = (EXACT | LOSSY)[name]
    image.save(file := Path("data/a", name), **options)
    return file


def is_refused_or_unchanged(path, file, content, whole):
    """A cut can take only what holds no pixel, such as a later frame."""
    file.write_bytes(content)
    try:
        return np.array_equal(read(path), whole)
    except UserError as error:
        return file.name in str(error)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("name", EXACT | LOSSY)
def test_a_picture_gives_its_pixels_and_a_cut_off_one_is_never_misread(name):
    content, whole = (file := saved(name)).read_bytes(), read("data")
    assert np.abs(whole - RGB).max() <= (2 if name in LOSSY else 0)
    for length in range(0, len(content), len(content) // 12):
        assert is_refused_or_unchanged("data", file, content[:length], whole), length


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_an_array_gives_its_pixels(array, order):
    np.savez("data.npz", images=np.array([array, array], order=order), labels=[0, 1])
    np.testing.assert_array_equal(read("data.npz"), [RGB, RGB])


@pytest.mark.parametrize("labels", [[0.0, 1.0], [False, True], ["0", "1"], [b"0", b"1"], [[0], [1]]])
def test_labels_of_any_type_name_the_same_classes(labels):
    np.savez("data.npz", x=[GREY, GREY], y=labels)
    assert open_pictures(Path("data.npz")).labels == ["0", "1"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_cut_off_or_damaged_array_file_is_never_misread(save):
    save(file := Path("data.npz"), x=[GREY, GREY], y=[0, 1])
    content, whole = file.read_bytes(), read(file)
    for at in range(0, len(content), 7):
        assert is_refused_or_unchanged(file, file, content[:at], whole), at
        assert is_refused_or_unchanged(
            file, file, content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :], whole
        ), at


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [GREY], "y": [0, 1]}, "Each needs one"),
        ({"x": [GREY], "y": [np.nan]}, "has no label"),
        ({"x": [GREY], "y": np.array([0], object)}, "Python objects"),
        ({"x": [GREY], "y": ["../up"]}, "cannot name a folder"),
        ({"x": [GREY.ravel()], "y": [0]}, r"not \(n, h, w\)"),
        ({"x": [GREY * np.nan], "y": [0]}, "outside 0 to 1"),
        ({"x": [GREY * 1.0], "y": [0]}, "outside 0 to 1"),
        ({"arr_0": [GREY]}, "needs x and y"),
    ],
)
def test_arrays_that_are_no_labelled_pictures_are_refused(arrays, message):
    np.savez("data.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read("data.npz")


def test_a_folder_of_splits_a_dead_link_and_a_pipe_are_each_named(capfd):
    file = saved("rgb.png")
    os.mkfifo("data/a/pipe.png")
    assert (len(read("data")), "a/pipe.png" in capfd.readouterr().err) == (1, True)
    Path("data/a/gone.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"gone\.png"):
        read("data")
    Path("whole/train/a").mkdir(parents=True)
    file.copy_into("whole/train/a")
    with pytest.raises(UserError, match="splits of the data"):
        read("whole")
