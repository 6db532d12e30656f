import os
import shutil

import huggingface_hub
import numpy as np
import pytest

from kerasda import backbones
from kerasda.backbones.text import embed_texts

# The image size, and the sums of each quarter of the features that timm and transformers give.
PYTORCH = {
    "mobilenet_v2": (97, [97.472, 82.004, 85.663, 86.14]),
    "mobilenet_v3_small": (97, [84.84, 76.141, 61.206, 51.628]),
    "mobilenet_v3_large": (97, [18.264, 2.958, 7.722, 12.09]),
    "mobilenet_v4_small": (97, [122.459, 128.541, 152.168, 130.564]),
    "resnet18": (96, [17.819, 23.466, 25.015, 16.094]),
    "resnet50": (96, [365.574, 374.523, 386.204, 354.788]),
    "dinov2_small": (98, [27.943, 2.213, -47.326, 15.054]),
    "dinov2_base": (98, [0.034, 16.094, -40.641, -0.304]),
    "siglip2_base": (96, [-8.226, 16.97, 6.988, 10.108]),
}


@pytest.mark.parametrize("name", PYTORCH)
def test_pretrained_features_match_pytorch(name, needs_weights):
    needs_weights(name)
    side, expected = PYTORCH[name]
    y, x, channel = np.mgrid[:side, :side, :3]
    image = (127.5 + 127.5 * np.sin(x * (channel + 1) / 9 + 3 * np.cos(y / 7))).round()
    features = backbones.create(name, side)(np.float32(image[None])).numpy()
    np.testing.assert_allclose(features.reshape(4, -1).sum(1), expected, atol=0.01)


def test_text_embeddings_match_pytorch(needs_weights):
    needs_weights("siglip2_base")
    sums = embed_texts(["A photo of a desk lamp.", "猫"]).reshape(2, 4, -1).sum(2)
    expected = [[17.272, -1.971, -2.27, -1.41], [6.85, -5.397, -3.902, -2.874]]
    np.testing.assert_allclose(sums, expected, atol=0.01)


def test_conv_m_has_4_1_million_weights_with_the_papers_head():
    backbone = backbones.create("conv_m")
    kernels = sum(np.prod(weight.shape) for weight in backbone.weights if weight.ndim == 4)
    assert kernels + backbone.output_shape[1] * 1000 == 4_118_080
    assert backbones.create("conv_m", 32, width=0.25).count_params() < 250_000


@pytest.mark.parametrize(("blocks", "kernels"), [(0, 0), (1, 1), (2, 2), (9, 3), ("all", 3)])
def test_only_the_last_blocks_train(blocks, kernels):
    backbone = backbones.create("digits_cnn", trainable_blocks=blocks)
    names = [weight.path for weight in backbone.trainable_weights if weight.ndim == 4]
    assert names == [f"conv{number}/kernel" for number in range(4 - kernels, 4)]


def test_weights_come_from_a_folder_without_the_hub(tmp_path, monkeypatch, needs_weights):
    needs_weights("mobilenet_v3_small")
    published = backbones.PRESETS["mobilenet_v3_small"].published
    shutil.copy(published.locate(), tmp_path / "model.safetensors")

    def unreachable(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    with pytest.raises(OSError, match="--weights FOLDER"):
        backbones.create("mobilenet_v3_small", 32)
    assert backbones.create("mobilenet_v3_small", 32, weights=tmp_path).output_shape == (None, 1024)
    with pytest.raises(ValueError, match="does not hold weights for"):
        backbones.create("resnet18", 32, weights=tmp_path)
    os.truncate(tmp_path / "model.safetensors", 10**6)  # As a download that was cut off.
    with pytest.raises(ValueError, match="does not hold weights for"):
        backbones.create("mobilenet_v3_small", 32, weights=tmp_path)
