import numpy as np
import pytest
import timm
import torch

from cnn.augment import augment
from cnn.backbone import Body
from cnn.devices import pick_device
from cnn.early_cache import cached_inputs
from cnn.export import as_published, store, to_onnx
from cnn.inference import TorchEncoder
from cnn.networks import Ensemble, Headed, Trunk, rebuild
from cnn.quantise import to_int8
from pipelines.fitting.backbones import CONVNEXT, LAST_STAGE_FROZEN
from pipelines.members.runtime import Runtime, open_encoder
from taxostack_core.config import Backbone
from taxostack_core.data.batches import THUMBNAILS_PER_BATCH
from taxostack_core.errors import UserError
from taxostack_core.numeric.onnx_runner import OnnxEncoder
from taxostack_core.numeric.row_sources import RowsInMemory
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.runtime.threads import OVERLAPPED_JOBS
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import Parts
from taxostack_core.store.run_store import Run

PIXELS = np.random.default_rng(0).integers(256, size=(6, 40, 40, 3), dtype=np.uint8)
VIT = "vit_tiny_patch16_224"


def spec_of(name, size=32):
    torch.manual_seed(0)
    return Backbone(name=name, size=size, pretrained=False)


@torch.no_grad()
def reference(network):
    return network.eval()(torch.from_numpy(PIXELS)).numpy()


def least_cosine(first, second):
    return (unit_length(first) * unit_length(second)).sum(axis=1).min()


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet", VIT])
def test_fast_paths_agree_with_plain_torch(name, tmp_path):
    trunk, parts = Trunk(Body(spec := spec_of(name))), Parts(tmp_path)
    expected = reference(trunk)
    np.testing.assert_allclose(expected[:, : trunk.body.width], reference(trunk.body), atol=1e-5)
    graph = store(trunk, Graph(shape="trunk", backbone=spec), 40, parts)
    np.testing.assert_allclose(
        OnnxEncoder(parts.read(graph.onnx_part), tmp_path)(PIXELS), expected, atol=3e-3
    )
    rebuilt = TorchEncoder(rebuild(graph, parts.read(graph.weights_part)), pick_device(), 32)
    assert least_cosine(rebuilt(PIXELS), expected) > 0.995


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext"])
def test_int8_is_close_and_the_same_in_any_batch(name, tmp_path):
    trunk = Trunk(Body(spec_of(name))).eval()
    graph = to_onnx(trunk, 40)
    small = to_int8(graph, PIXELS, tmp_path)
    encoder = OnnxEncoder(small, tmp_path)
    assert len(small) < 0.6 * len(graph)
    assert least_cosine(encoder(PIXELS), reference(trunk)) > 0.98
    np.testing.assert_array_equal(encoder(PIXELS[2:3]), encoder(PIXELS)[2:3])


def test_a_backbone_gets_its_own_normalisation_and_least_size():
    preprocess = Body(spec_of("inception_resnet_v2")).preprocess
    white = preprocess(torch.full((1, 40, 40, 3), 255, dtype=torch.uint8))
    torch.testing.assert_close(white, torch.ones(1, 3, 75, 75))


@pytest.mark.parametrize(
    "name", [VIT, "vit_small_patch14_reg4_dinov2", "vit_medium_patch16_gap_240"]
)
@torch.no_grad()
def test_a_vit_in_two_parts_is_timms_vit(name):
    body = Body(spec_of(name), frozen=0.5).eval()
    whole = body.net(body.preprocess(torch.from_numpy(PIXELS)))
    assert body.split == 6
    np.testing.assert_allclose(reference(body), whole, atol=1e-5)


def test_cached_frozen_blocks_and_shared_ones_change_nothing(tmp_path):
    first, second = (Headed(spec_of(VIT), 2 / 3, 4) for _ in range(2))
    torch.nn.init.normal_(second.body.net.blocks[-1].mlp.fc2.weight)
    frozen = {
        name.split(".")[1]
        for name, p in first.body.net.named_parameters()
        if "blocks" in name and not p.requires_grad
    }
    assert frozen == set(map(str, range(8)))
    tokens = cached_inputs(
        Run(tmp_path), first.body, spec_of(VIT), RowsInMemory(PIXELS), torch.device("cpu"), 1
    )
    with torch.no_grad():
        assert (
            least_cosine(
                first.body(torch.from_numpy(tokens[np.arange(6)])).numpy(), reference(first.body)
            )
            > 0.999
        )
    expected = np.mean(
        [torch.from_numpy(reference(copy)).softmax(1).numpy() for copy in (first, second)], axis=0
    )
    np.testing.assert_allclose(reference(Ensemble([first, second])), expected, atol=1e-5)


@torch.no_grad()
def test_a_convnext_trains_its_last_stage_on_cached_activations(tmp_path):
    body = Body(spec := spec_of(CONVNEXT), LAST_STAGE_FROZEN).eval()
    whole = body.net(body.preprocess(torch.from_numpy(PIXELS))).numpy()
    assert body.split == 3 and all(p.requires_grad for p in body.net.stages[3].blocks.parameters())
    maps = cached_inputs(Run(tmp_path), body, spec, RowsInMemory(PIXELS), torch.device("cpu"), 1)
    cached = torch.from_numpy(maps[np.arange(6)])
    assert least_cosine(body(cached).numpy(), whole) > 0.999
    assert body(augment(cached, 3)).shape == whole.shape


def test_a_cropped_view_ignores_the_border():
    preprocess = Body(spec_of("test_resnet").changed(crop=0.8)).preprocess
    framed = np.pad(PIXELS[:, 4:-4, 4:-4], ((0, 0), (4, 4), (4, 4), (0, 0)))
    assert torch.equal(*(preprocess(torch.from_numpy(p)) for p in (PIXELS, framed)))


@pytest.mark.parametrize(
    ("name", "frozen"),
    [("vit_large_patch14_clip_224.laion2b", 16), ("vit_huge_patch14_clip_224.laion2b", 21)],
)
def test_the_openclip_recipes_build(name, frozen):
    with torch.device("meta"):
        body = Body(Backbone(name=name, pretrained=False), 2 / 3)
        assert body(torch.zeros(2, 224, 224, 3, dtype=torch.uint8)).shape == (2, body.width)
    assert body.split == frozen


def test_a_failed_download_is_an_error(monkeypatch):
    def offline(*_, pretrained=False, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(UserError, match=r"pretrained weights of 'resnet101.a1_in1k'.* no route"):
        Body(Backbone(name="resnet101.a1_in1k"))


@pytest.mark.parametrize(
    "name", ["resnet5o", "resnet50.nonsense", "hf-hub:someone/resnet50", "local-dir:/tmp/resnet50"]
)
def test_only_timms_own_names_are_accepted(name):
    with pytest.raises(UserError, match=name):
        Body(spec_of(name))


def test_a_published_trunk_is_stored_once_for_both_of_its_views(tmp_path, monkeypatch, capsys):
    def body(spec, seed=0):
        torch.manual_seed(seed)
        return Body(spec).eval()

    parts, graphs = Parts(tmp_path), []
    for crop in (1, 0.75):
        spec = Backbone(name="test_convnext", size=32, pretrained=False, crop=crop)
        whole = store(body(spec), Graph(shape="features", backbone=spec), PIXELS.shape[1], parts)
        graphs.append(graph := as_published(body(spec), whole, parts))
        expected = OnnxEncoder.of(whole, parts)(PIXELS)
        np.testing.assert_array_equal(OnnxEncoder.of(graph, parts)(PIXELS), expected)
    assert graphs[0].tensors_part == graph.tensors_part and not graph.weights_part
    monkeypatch.setattr("pipelines.members.runtime.wants_torch", lambda _: True)
    for seed, message in ((0, ""), (1, "have changed")):
        monkeypatch.setattr("cnn.export.Body", lambda spec, seed=seed: body(spec, seed))
        encoder = open_encoder(graph, parts, "cpu")
        assert isinstance(encoder, OnnxEncoder if seed else TorchEncoder)
        assert message in capsys.readouterr().err
        np.testing.assert_allclose(encoder(PIXELS), expected, atol=0.1)


def test_batches_under_way_on_a_gpu_run_each_trunk_once(tmp_path):
    runtime, seen = Runtime({}, None, Parts(tmp_path), "cuda"), []
    runtime.encoder = lambda _: lambda pixels: seen.append(len(pixels)) or pixels
    rows, under_way = np.arange(THUMBNAILS_PER_BATCH), range(OVERLAPPED_JOBS)
    for batch in (*under_way, *under_way):
        runtime.outputs("graph", np.copy, rows + batch * len(rows), rows[:, None], rows)
    assert seen == [len(rows)] * OVERLAPPED_JOBS
