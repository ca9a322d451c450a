"""Images: the plain model's result, from files as people save them."""

import json
from hashlib import sha256
from zlib import crc32

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from media_models import image_states, picture, tiny_vision
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from sklearn_mlem import HFImageExtractor
from sklearn_mlem.exceptions import InputError
from sklearn_mlem.hf._images import ImageReader

PICTURES = [picture(0), picture(1, 70, 33), picture(2, 3, 9), picture(0)]
RGB = picture(3)
GREY = RGB[..., 0]


@pytest.fixture(scope="module")
def vit():
    return HFImageExtractor(tiny_vision(), pooling="flatten", layer=0)


def pool(states, pooling, n_leading):
    if pooling == "mean":
        return states.mean((1, 2)) if states.ndim == 3 else states[n_leading:].mean(0)
    return states[0] if pooling == "cls" else states.ravel()


@pytest.mark.parametrize(
    ("model_type", "n_leading", "form"),
    [
        ("vit", 1, np.ndarray),
        ("dinov2", 1, np.ndarray),
        ("dinov2_with_registers", 5, np.ndarray),
        ("dinov3_vit", 3, np.ndarray),
        ("hiera", 0, dict),
        ("deit", 2, np.ndarray),
        ("clip", 1, np.ndarray),
        ("siglip_vision_model", 0, np.ndarray),
        ("swin", 0, dict),
        ("resnet", 0, dict),
        ("convnext", 0, dict),
    ],
)
def test_each_image_gets_what_it_gets_alone(model_type, n_leading, form, tmp_path):
    model = tiny_vision(model_type)
    for part in model:
        part.save_pretrained(tmp_path)
    alone = [image_states(*model, pixels) for pixels in PICTURES]
    for pooling in ["mean", "flatten"] + ["cls"] * bool(n_leading):
        layers = HFImageExtractor(tmp_path, pooling=pooling).transform_layers(PICTURES)
        assert isinstance(layers, form)
        layers = layers if form is dict else dict(enumerate(layers.swapaxes(0, 1)))
        assert list(layers) == list(range(len(alone[0])))
        for k, values in layers.items():
            expected = [pool(states[k], pooling, n_leading) for states in alone]
            assert_allclose(values, expected, atol=1e-5)
    fitted = HFImageExtractor(tmp_path).fit(PICTURES)
    assert fitted.pooling_ == ("cls" if n_leading else "mean")
    assert fitted.transform(PICTURES).shape == (4, fitted.n_units_)
    assert len(fitted.get_feature_names_out()) == fitted.n_units_


def test_images_that_keep_their_sizes():
    model = tiny_vision("resnet", do_resize=False)
    images = [picture(0), picture(1, 56, 40), picture(2)]
    expected = [image_states(*model, image)[-1].mean((1, 2)) for image in images]
    assert_allclose(HFImageExtractor(model).transform(images), expected, atol=1e-5)
    # It has as many units, but they stand for other places.
    with pytest.raises(InputError, match=r"Row 1 .* \(3, 56, 40\).* one size"):
        HFImageExtractor(model, pooling="flatten").transform(images)


def test_tables_of_images(vit, tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.png")
    expected = vit.transform([RGB])
    for images in (
        [path],
        np.array([str(path)]),
        pd.Series([str(path)], index=[7]),
        pd.DataFrame({"file": [path]}),
        [Image.open(path)],
        RGB[None],
        torch.tensor(RGB[None]),
        [RGB / 255],
        [RGB.astype(int)],
        [RGB.astype(">u2") * 257],
    ):
        assert_array_equal(vit.transform(images), expected)


def half_transparent():
    alpha = np.where(np.arange(56) < 28, 255, 0 * GREY).astype("u1")
    return alpha, (alpha > 0)[..., None]


def saved_forms():
    """An image, its file's name and options, and the plain pixels that it shows."""
    grey, palette = np.dstack([GREY] * 3), Image.fromarray(RGB).quantize(16)
    indices = np.asarray(palette)
    colours = np.reshape(palette.getpalette(), (-1, 3))[indices]
    alpha, opaque = half_transparent()
    deep = Image.fromarray(GREY.astype("u2") * 257)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    turned = Image.fromarray(np.rot90(RGB))
    rgba, la = (Image.fromarray(np.dstack([a, alpha])) for a in (RGB, GREY))
    keyed = np.where(indices[..., None] == 3, 255, colours)
    deep_keyed = np.where(grey == 7, 255, grey)
    return [
        (Image.fromarray(GREY), "grey.png", {}, grey),
        (Image.fromarray(GREY > 127), "bits.png", {}, 255 * (grey > 127)),
        (palette, "palette.gif", {}, colours),
        (palette, "keyed.png", {"transparency": 3}, keyed),
        (rgba, "rgba.png", {}, np.where(opaque, RGB, 255)),
        (la, "la.png", {}, np.where(opaque, grey, 255)),
        (deep, "deep.png", {}, grey),
        (deep, "deep.tif", {}, grey),
        (deep, "deep.pgm", {}, grey),
        (deep, "deep-keyed.png", {"transparency": 7 * 257}, deep_keyed),
        (Image.fromarray(GREY / np.float32(255)), "floats.tif", {}, grey),
        (Image.fromarray(RGB).convert("CMYK"), "print.tif", {}, RGB),
        (turned, "turned.png", {"exif": exif}, RGB),
        (turned, "turned.tif", {"exif": exif}, RGB),
    ]


@pytest.mark.parametrize(("image", "name", "options", "shown"), saved_forms())
def test_a_file_gives_what_it_shows(vit, tmp_path, image, name, options, shown):
    image.save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as opened:
        *responses, plain = vit.transform([tmp_path / name, opened, shown.astype("u1")])
    assert_array_equal(responses, [plain, plain])


def test_a_photograph_is_turned_upright(vit, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(path := tmp_path / "photo.jpg", exif=exif)
    stored = np.asarray(Image.open(path))
    photo, upright, lying = vit.transform([path, np.rot90(stored, -1), stored])
    assert_array_equal(photo, upright)
    assert abs(photo - lying).max() > 0.1


def test_a_photograph_with_a_preview(vit, tmp_path):
    image, preview = Image.fromarray(RGB), Image.fromarray(picture(4))
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[preview])
    image.save(tmp_path / "b.jpg")
    assert_array_equal(*vit.transform([tmp_path / "a.jpg", tmp_path / "b.jpg"]))


def test_the_format_of_the_cache(tmp_path):
    extractor = HFImageExtractor(tiny_vision("resnet"), cache=tmp_path)
    layers = extractor.transform_layers([RGB])
    digest = sha256(b"[40, 56, 3] 0" + RGB.tobytes()).hexdigest()
    name = sha256(f'["{digest}",0,0]'.encode()).hexdigest()[:32]
    expected = b""
    for k, values in layers.items():
        data = values.astype("<f4").tobytes()
        expected += data + crc32(f"{name}:{k}".encode() + data).to_bytes(4, "little")
    [entry] = tmp_path.glob(f"activations-v1/*/{name}.bin")
    assert entry.read_bytes() == expected


def test_the_background(vit):
    alpha, opaque = half_transparent()
    extractor = HFImageExtractor(vit.model, background="#808080")
    images = [np.dstack([RGB, alpha]), np.where(opaque, RGB, 128)]
    assert_array_equal(*extractor.transform(images))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.moveaxis(RGB, -1, 0), r"has the shape \(3, 40, 56\)"),
        (np.zeros(9), r"has the shape \(9,\)"),
        (RGB.astype(float), "has float64 values from 0 to 255"),
        (RGB / 128 - 1, "has float64 values from -1"),
        (RGB * np.nan, "has float64 values from nan"),
        (GREY.astype("u2"), "has 16 bits but no value above 255"),
        (Image.new("RGB", (0, 0)), "has no pixels"),
        (np.nan, "must be a path, a PIL image or an array of pixels; got nan"),
        (("a.png", 3), "must be a path"),
        ("absent.png", "is 'absent.png', which is not a file. It was sought in"),
    ],
)
def test_bad_images(vit, image, message):
    with pytest.raises(InputError, match=f"Row 1 of stimuli {message}"):
        vit.fit([RGB, image])


def test_bad_files_are_named_before_the_model_runs(tmp_path):
    model, passes = tiny_vision(), []
    model[0].register_forward_pre_hook(lambda *_: passes.append(1))
    extractor, image = HFImageExtractor(model, batch_size=1), Image.fromarray(RGB)
    image.save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-500])
    image.save(tmp_path / "film.gif", save_all=True, append_images=[image.rotate(9)])
    for name in ("page.png", "sound.wav"):
        (tmp_path / name).write_text("<html>")
    for name, problem in {
        "cut.jpg": "cannot be decoded .*truncated",
        "page.png": r"cannot be decoded \(cannot identify image file\)",
        "film.gif": "has several frames",
        "sound.wav": ".*a model of sounds.\nFor sounds, use HFAudioExtractor",
    }.items():
        with pytest.raises(InputError, match=f"Row 4 .*{name}', which {problem}"):
            extractor.transform([*PICTURES, tmp_path / name])
    assert not passes
    extractor.transform(PICTURES)
    assert len(passes) == 3


@pytest.mark.parametrize(
    ("images", "error", "message"),
    [
        (RGB, InputError, "the shape of one image"),
        ("a.png", TypeError, "single stimulus 'a.png'"),
        (Image.fromarray(RGB), TypeError, "single stimulus"),
        (iter([RGB]), TypeError, "must be a list"),
        ([], InputError, "is empty"),
    ],
)
def test_bad_tables(vit, images, error, message):
    with pytest.raises(error, match=message):
        vit.transform(images)


@pytest.mark.parametrize(
    ("model_type", "settings", "message"),
    [
        ("resnet", {"pooling": "cls"}, "has no class token"),
        ("vit", {"pooling": "last"}, "pooling must be one of"),
        ("vit", {"layer": 3}, "layer must be an integer from 0 to 2"),
        ("vit", {"background": "greyish"}, "background must be a colour"),
        ("yolos", {}, "cannot be read"),
    ],
)
def test_bad_settings(model_type, settings, message):
    with pytest.raises(InputError, match=message):
        HFImageExtractor(tiny_vision(model_type), **settings).fit([RGB])


def test_responses_that_would_not_fit():
    extractor = HFImageExtractor(tiny_vision("resnet"), pooling="flatten")
    extractor.model[1].size = type(extractor.model[1].size)(height=2048, width=2048)
    with pytest.raises(InputError, match="the limit is 10 GB"):
        extractor.transform_layers([RGB] * 1000)


def test_a_masked_autoencoder_sees_every_patch_in_its_place():
    model, processor = tiny_vision("vit_mae")
    extractor = HFImageExtractor((model, processor), pooling="flatten")
    layers = extractor.transform_layers([RGB, PICTURES[0]])
    assert model.config.mask_ratio == 0.75
    model.config.mask_ratio = 0.0
    pixels = processor(Image.fromarray(RGB), return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        output = model(pixels, output_hidden_states=True)
    order = [0, *(1 + output.ids_restore[0])]  # It shuffles them even so.
    expected = [states[0, order].ravel() for states in output.hidden_states]
    assert_allclose(layers[0], np.array(expected), atol=1e-5)


def test_the_class_token_of_llama_4_comes_last():
    blocks = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    widths = ["projector_input_dim", "projector_output_dim", "vision_output_dim"]
    vision = {"image_size": 32, "patch_size": 8, "intermediate_size": 64}
    text = {"vocab_size": 8, "intermediate_size": 8, "intermediate_size_mlp": 8}
    config = transformers.Llama4Config(
        vision_config=blocks | vision | dict.fromkeys(widths, 16),
        text_config=blocks | text,
    )
    torch.manual_seed(0)
    model = transformers.Llama4ForConditionalGeneration(config).eval(), tiny_vision()[1]
    states = np.array(image_states(*model, RGB))
    extractor = HFImageExtractor(model)
    first, second = extractor.transform_layers([RGB, PICTURES[0]])
    assert_array_equal(first[0], second[0])  # as only the class token is
    assert_allclose(first, states[:, -1], atol=1e-5)
    means = extractor.set_params(pooling="mean").transform_layers([RGB])
    assert_allclose(means[0], states[:, :-1].mean(1), atol=1e-5)


def test_an_image_of_several_tiles_is_refused(tmp_path, monkeypatch):
    name = "GotOcr2ImageProcessor"
    tiler = getattr(transformers, name + "Pil" * hasattr(transformers, name + "Pil"))
    processor = tiler(size={"height": 32, "width": 32}, crop_to_patches=True)
    model, small, wide = (
        (tiny_vision()[0], processor),
        picture(0, 32, 32),
        picture(1, 32, 64),
    )
    extractor = HFImageExtractor(model, cache=tmp_path)
    with monkeypatch.context() as patch:  # Store the first tile, under the plain key.
        patch.setattr("sklearn_mlem._stored._was_misread", lambda *_: False)
        patch.setattr(ImageReader, "preprocess", lambda *_: np.zeros((3, 32, 32), "f4"))
        extractor.transform([small, wide])
    with pytest.raises(InputError, match=r"Row 1 .* is cut into 3 tiles"):
        extractor.transform([small, wide])
    pixels = processor(Image.fromarray(small), return_tensors="pt")["pixel_values"]
    expected = model[0](pixels, output_hidden_states=True).hidden_states[1][:, 0]
    assert_allclose(
        extractor.transform_layers([small])[:, 1], expected.detach(), atol=1e-5
    )


def test_a_checkpoint_of_timm_is_refused_as_such(tmp_path):
    settings = {"architecture": "resnet18", "pretrained_cfg": {"tag": "a1_in1k"}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    for model in (tmp_path, "timm/resnet18.a1_in1k"):
        with pytest.raises(InputError, match="is a checkpoint of timm"):
            HFImageExtractor(model).fit([RGB])


def test_a_gpu_does_not_trust_entries_that_tf32_may_have_rounded(tmp_path):
    reader = HFImageExtractor(tiny_vision("resnet"))._prepare([RGB])
    on_cpu = reader.runtime
    plain = reader.open_cache(tmp_path).folder
    reader.runtime = on_cpu._replace(device=torch.device("cuda"))
    corrected = reader.open_cache(tmp_path).folder
    assert corrected != plain
    # What a GPU has stored since then serves a CPU too.
    corrected.mkdir(parents=True)
    reader.runtime = on_cpu
    assert reader.open_cache(tmp_path).folder == corrected
