"""Folders of images as people have them."""

import os
import pickle

import numpy as np
import pytest
from PIL import Image

import minrisk as mr

# No flip or turn leaves it as it is.
GREY = np.add.outer(20 * np.arange(6), 15 * np.arange(8)).astype(np.uint8)


def write(folder, *names, image=None, **options):
    for name in names:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        (image or Image.fromarray(GREY)).save(path, **options)
    return folder


def test_subfolders_are_labels_and_stray_files_are_skipped(tmp_path):
    write(tmp_path, "=cat/10.PNG", "=cat/2.png", "=cat/old/é.bmp", "e\u0301/1.tif")
    write(tmp_path, ".ipynb_checkpoints/1.png", "__MACOSX/=cat/2.png", "=cat/.thumbs/1.png")
    write(tmp_path, "e\u0301/download", format="PNG")
    for stray in ("=cat/._2.png", "=cat/Thumbs.db", "=cat/LICENSE", "labels.csv", ".DS_Store"):
        (tmp_path / stray).write_text("text")
    (tmp_path / "=cat/loop").symlink_to(tmp_path)
    X, y = images = pickle.loads(pickle.dumps(mr.read_images(tmp_path)))
    assert images.files[:3] == ["=cat/2.png", "=cat/10.PNG", "=cat/old/é.bmp"]
    assert y.tolist() == ["=cat"] * 3 + ["é"] * 2
    np.testing.assert_array_equal(X, np.stack([GREY] * 5), strict=True)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("1.png 2.png", None),
        ("10/a.png 2/a.png", [2, 10]),
        ("007/a.png 7/a.png", ["007", "7"]),
        ("zip/a/1.png zip/b/1.png", ["a", "b"]),
        ("bus/1.png train/1.png", ["bus", "train"]),
    ],
)
def test_labels(tmp_path, names, labels):
    y = mr.read_images(write(tmp_path, *names.split())).y
    assert (y if y is None else y.tolist()) == labels


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("train/a/1.png train/b/1.png test/a/1.png", "parts of the data"),
        ("seg_train/a/1.png seg_train/b/1.png Val/1.png other/1.png", "parts of the data"),
        ("Training/1.png Testing/1.png", "parts of the data"),
        ("1.png 2.png thumbs/1.png", "No subfolder gives a label to 2 images"),
    ],
)
def test_folders_that_are_no_classes_are_refused(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        mr.read_images(write(tmp_path, *names.split()))
    assert len(mr.read_images(tmp_path, labels=False).X) == len(names.split())


def test_two_levels_that_could_each_be_the_classes_are_asked_about(tmp_path):
    write(tmp_path, *(f"all/{site}/{pet}/1.png" for site in "ns" for pet in ("cat", "dog")))
    with pytest.raises(ValueError, match=r"label_depth=2 if the outer.*label_depth=3 if the inner"):
        mr.read_images(tmp_path)
    assert mr.read_images(tmp_path, label_depth=2).y.tolist() == list("nnss")
    assert mr.read_images(tmp_path, label_depth=3).y.tolist() == ["cat", "dog"] * 2
    with pytest.raises(ValueError, match="No image lies as deep"):
        mr.read_images(tmp_path, label_depth=4)


def test_what_is_left_out_is_named(tmp_path):
    (write(tmp_path, "a/1.png", "b/1.png", "cover.png") / "c").mkdir()
    with pytest.warns(mr.DataWarning) as caught:
        assert mr.read_images(tmp_path).files == ["a/1.png", "b/1.png"]
    assert "'cover.png'" in str(caught[0].message)
    assert "no classes: 'c'" in str(caught[1].message)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_all_modes_and_depths_give_the_same_picture(tmp_path, mode):
    for own in ("L", "LA", "P", "RGB", "RGBA", "CMYK"):
        write(tmp_path, f"{own}.tif", image=Image.fromarray(GREY).convert(own))
    deep = {"16.png": GREY.astype("u2") * 257, "16.pgm": GREY.astype("i4") * 257}
    deep |= {"16.tif": (GREY.astype("u2") * 257).astype(">u2")}
    deep |= {"unit.tif": GREY.astype("f4") / 255, "float.tif": GREY.astype("f4")}
    for name, values in deep.items():
        write(tmp_path, name, image=Image.fromarray(values))
    later = [Image.fromarray(255 - GREY)]
    write(tmp_path, "moving.gif", save_all=True, append_images=later)
    (exif := Image.Exif())[274] = 6
    sideways = Image.fromarray(np.rot90(GREY))
    write(tmp_path, "turned.png", "turned.tif", image=sideways, exif=exif)
    write(tmp_path, "turned.jpg", image=sideways, exif=exif, quality=100)
    X = mr.read_images(tmp_path, mode=mode).X
    assert X.shape == (15, 6, 8, 3)[: 3 + (mode == "RGB")]
    assert np.abs(X.reshape(15, 6, 8, -1) - GREY[..., None]).max() <= 1.01
    for name in ("turned.jpg", "turned.tif", "moving.gif"):
        assert mr.read_images(tmp_path / name).X.shape == (1, 6, 8)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_shows_on_a_transparent_background(ink):
    is_drawn = GREY > 100
    layers = np.dstack([np.full((6, 8, 3), ink), 255 * is_drawn]).astype(np.uint8)
    X = mr.read_images(Image.fromarray(layers), mode="L").X
    np.testing.assert_array_equal(X[0], np.where(is_drawn, ink, 255 - ink))


def test_a_file_is_read_for_a_model_as_it_was_in_training(tmp_path, rng):
    for k, size in enumerate([(400, 300), (400, 300), (400, 300), (30, 90)]):
        noise = Image.fromarray(rng.integers(0, 256, (9, 9, 3), dtype=np.uint8)).resize(size)
        write(tmp_path, f"{k % 2}/{k}.jpg", image=noise.convert("L") if k == 3 else noise)
    assert mr.read_images(tmp_path).X.shape == (4, 55, 74, 3)
    X, y = images = mr.read_images(tmp_path, (5, 7))
    model = mr.Classifier(regularizer=mr.L2(1)).fit(X, y)
    for name, pixels in zip(images.files, X, strict=True):
        np.testing.assert_array_equal(mr.read_images(tmp_path / name, like=model).X[0], pixels)
    larger = X.repeat(4, axis=1).repeat(4, axis=2)
    as_bytes, as_floats = (mr.read_images(one, like=model).X for one in (larger, larger / 255))
    np.testing.assert_allclose(255 * as_floats, as_bytes, atol=1.01)
    with pytest.raises(ValueError, match="Pillow's images"):
        model.predict([Image.fromarray(X[0])])


def test_all_unreadable_images_are_named(tmp_path, monkeypatch, rng):
    noise = Image.fromarray(rng.integers(0, 256, (30, 30), dtype=np.uint8))
    write(tmp_path, "a/good.png", "b/cut.png", "b/cut.jpg", image=noise)
    write(tmp_path, "b/big.png", image=noise.resize((40, 40)))
    write(tmp_path, "b/bomb.png", image=noise.resize((90, 90)))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    for name in ("b/cut.png", "b/cut.jpg"):
        os.truncate(tmp_path / name, 500)
    (tmp_path / "b/empty.png").touch()
    (tmp_path / "b/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    named = "6 images.*big.png' is too large.*bomb.*cut.jpg' is damaged.*cut.png.*empty.*phone.HEIC"
    with pytest.raises(ValueError, match=named):
        mr.read_images(tmp_path)
    with pytest.warns(mr.DataWarning, match=named):
        images = mr.read_images(tmp_path, skip_unreadable=True)
    assert (len(images.X), images.y.tolist(), images.files) == (1, ["a"], ["a/good.png"])
