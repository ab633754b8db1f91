"""Backbones from a folder and from a hub on loopback. The weights are random, and are saved by keras-hub itself."""

import http.server
import threading

import huggingface_hub.constants
import keras
import keras_hub
import numpy as np
import pytest

from pipefit.errors import UserError
from pipefit.presets import name_or_folder
from pipefit.steps.fitting.pretrained import IMAGENET_DEVIATION, IMAGENET_MEAN, _as_depthwise, load_pyramid
from pipeline.configs import PRETRAINED, Settings

PIXELS = np.random.default_rng(0).uniform(0, 255, (1, 64, 96, 3)).astype("float32")


def saved_resnet(folder, stacks=4, **options):
    resnet = keras_hub.models.ResNetBackbone(
        [64], [3], [64, 4, 4, 4][:stacks], [1] * stacks, [1, 2, 2, 2][:stacks], "basic_block", **options
    )
    resnet.save_to_preset(str(folder))
    return resnet


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Answers 503 to everything, and counts."""
    requests = []

    class Down(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(503)

    with http.server.HTTPServer(("127.0.0.1", 0), Down) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        yield requests
        server.shutdown()


def cached_snapshot(tmp_path):
    repository, commit = tmp_path / "cache/models--some--model", "a" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    return repository / "snapshots" / commit


def test_cached_weights_load_without_the_network_and_only_the_later_kernels_train(tmp_path, hub):
    resnet = saved_resnet(cached_snapshot(tmp_path))
    backbone = load_pyramid("hf://some/model", (8, 16, 32), frozen_stride=4)
    levels = backbone(PIXELS, training=True)
    assert [level.shape[1:3] for level in levels] == [(8, 12), (4, 6), (2, 3)] and not hub
    assert levels[-1].numpy() == pytest.approx(resnet((PIXELS / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION), abs=1e-4)
    trained = {(variable.path.partition("_")[0], variable.name) for variable in backbone.trainable_variables}
    assert trained == {(f"stack{number}", "kernel") for number in (1, 2, 3)}


@pytest.mark.parametrize("cut_short", [False, True])
def test_a_failed_download_is_an_error(tmp_path, hub, cut_short):
    if cut_short:
        saved_resnet(snapshot := cached_snapshot(tmp_path), stacks=1)
        (snapshot / "model.weights.h5").unlink()
    with pytest.raises(UserError, match=r"(?s)Cannot load the backbone hf://some/model: .*PIPEFIT_BACKBONE"):
        load_pyramid("hf://some/model", (8, 16, 32), frozen_stride=4)
    assert hub


def test_a_folder_without_the_strides_or_with_cut_weights_is_an_error(tmp_path):
    saved_resnet(tmp_path, stacks=2)
    with pytest.raises(UserError, match="no feature pyramid with strides 8, 16, 32"):
        load_pyramid(str(tmp_path), (8, 16, 32), frozen_stride=4)
    (tmp_path / "model.weights.h5").write_bytes((tmp_path / "model.weights.h5").read_bytes()[:2000])
    with pytest.raises(UserError, match="Cannot load the backbone"):
        load_pyramid(str(tmp_path), (8,), frozen_stride=4)


def test_a_backbone_saved_for_one_size_takes_any_and_none_of_it_has_to_be_frozen(tmp_path):
    saved_resnet(tmp_path, image_shape=(224, 224, 3))
    backbone = load_pyramid(str(tmp_path), (8, 16, 32), frozen_stride=0)
    assert [level.shape[1:3] for level in backbone(PIXELS)] == [(8, 12), (4, 6), (2, 3)]
    assert any(variable.path.startswith("stack0") for variable in backbone.trainable_variables)


def test_a_transformer_is_refused(tmp_path):
    widths = dict.fromkeys(("num_layers", "num_heads", "hidden_dim", "mlp_dim"), 1)
    keras_hub.models.ViTBackbone(image_shape=(32, 32, 3), patch_size=16, **widths).save_to_preset(str(tmp_path))
    with pytest.raises(UserError, match="no feature pyramid"):
        load_pyramid(str(tmp_path), (8, 16, 32), frozen_stride=4)


@pytest.mark.parametrize(("filters", "stride", "padding"), [(3, 1, "same"), (6, 2, "valid")])
def test_a_grouped_convolution_equals_its_depthwise_form(filters, stride, padding):
    layer = keras.layers.Conv2D(filters, 3, stride, padding, groups=3, use_bias=False)
    expected = layer(PIXELS).numpy()
    assert _as_depthwise(layer, PIXELS, layer.kernel).numpy() == pytest.approx(expected, abs=1e-3)


def test_the_setting_is_a_name_a_folder_or_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights").mkdir()
    assert name_or_folder("None") == (None, None)
    assert name_or_folder("weights") == (None, str(tmp_path / "weights"))
    for name in (PRETRAINED, "resnet_18_imagenet"):
        assert name_or_folder(name) == (name, None)
    for folder in ("s3://bucket/weights", "/mnt/claim/weights"):
        assert name_or_folder(folder) == (None, folder)
    with pytest.raises(UserError, match="write hf://timm/resnet18"):
        name_or_folder("timm/resnet18")
    for address in ("https://huggingface.co/timm/resnet18", "file:///weights"):
        with pytest.raises(UserError, match="or one of hf://"):
            name_or_folder(address)


def test_only_the_sample_starts_from_random_weights():
    assert (Settings().chosen_backbone, Settings(data="photos").chosen_backbone) == ("none", PRETRAINED)
