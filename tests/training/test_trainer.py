"""One training step: its precision, and what it needs from an accelerator as far as a CPU can show it."""

import re
from pathlib import Path

import pytest
import torch
import torchgen
from ruamel.yaml import YAML
from torch.utils._python_dispatch import TorchDispatchMode

from muntin.model import Network, targets
from muntin.training.components import build_components
from muntin.training.errors import DivergenceError
from muntin.training.hardware import Hardware
from muntin.training.loader import collate_targets
from muntin.training.losses import compute_losses
from muntin_plugins.heads import classify_localize
from support.structures import make_objects
from support.training import DISTINCT_PRESETS

CPU = Hardware(torch.device("cpu"))
META = Hardware(torch.device("meta"))  # Its tensors have no values, so any read that would wait for a GPU fails.


class RejectMaskIndexing(TorchDispatchMode):
    """Fails on indexing by a boolean mask, for which a GPU must first count the mask's entries."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.__name__.startswith(("index.", "index_put")):
            assert not any(index is not None and index.is_meta and index.dtype == torch.bool for index in args[1])
        return function(*args, **kwargs or {})


class OperatorRecorder(TorchDispatchMode):
    """Records the names of the ATen operators that run, and the dtypes of their results."""

    def __init__(self):
        super().__init__()
        self.operators = set()
        self.dtypes = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function.namespace == "aten":
            self.operators.add(function.__name__.removesuffix(".default"))
        outputs = result if isinstance(result, tuple | list) else [result]
        self.dtypes |= {output.dtype for output in outputs if isinstance(output, torch.Tensor)}
        return result


@pytest.fixture(scope="module")
def list_backends():
    """A function that returns the backends for which torch declares a kernel of an operator. Empty means all."""
    text = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    # Parsing all of the file takes seconds, so each entry is parsed only when it is needed.
    entries = re.split(r"^- func: *", text, flags=re.MULTILINE)[1:]
    entries_by_operator = {entry.partition("(")[0]: entry for entry in entries}

    def list_operator_backends(operator):
        [entry] = YAML(typ="safe").load(f"- func: {entries_by_operator[operator]}")
        backends = {name.strip() for names in entry.get("dispatch", {}) for name in names.split(",")}
        if "ufunc_inner_loop" in entry:
            backends |= {"CPU", "CUDA"}
        if backends & {
            "CompositeExplicitAutograd",
            "CompositeImplicitAutograd",
            "CompositeExplicitAutogradNonFunctional",
        }:
            return set()
        if "structured_delegate" in entry:
            backends |= list_operator_backends(entry["structured_delegate"])
        return backends

    return list_operator_backends


@pytest.mark.parametrize("preset", DISTINCT_PRESETS)
def test_step_synchronises_with_the_device_once(build_preset, monkeypatch, preset):
    tolist = torch.Tensor.tolist
    device_reads = []

    def read_values(tensor):
        if not tensor.is_meta:
            return tolist(tensor)
        device_reads.append(tensor)
        return tolist(torch.ones(tensor.shape))

    components = build_preset(preset)
    monkeypatch.setattr(torch.Tensor, "tolist", read_values)
    adamw = torch.optim.AdamW  # Its fused variant rejects this device.
    monkeypatch.setattr(torch.optim, "AdamW", lambda groups, **options: adamw(groups, **options | {"fused": False}))
    monkeypatch.setattr(Network, "get_pretrained_parameters", lambda _: set())  # It may read a flag, before any step.
    trainer = components.build_trainer(META)
    with RejectMaskIndexing():
        trainer.take_step()
    assert len(device_reads) == 1


@pytest.mark.parametrize("preset", DISTINCT_PRESETS)
def test_losses_over_all_anchors_equal_those_over_the_positives(build_preset, monkeypatch, preset):
    components = build_preset(preset)
    expected = components.run_trial_step(CPU)
    for module in (targets, classify_localize):
        monkeypatch.setattr(module, "get_candidate_indices", targets.get_all_indices)
    actual = components.run_trial_step(CPU)
    assert actual.loss == pytest.approx(expected.loss, rel=1e-5)
    torch.testing.assert_close(actual.gradient, expected.gradient, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("preset", DISTINCT_PRESETS)
def test_step_uses_only_operators_with_mps_and_cuda_kernels(build_preset, list_backends, monkeypatch, preset):
    clip_grad_norm = torch.nn.utils.clip_grad_norm_

    def clip_as_on_mps(parameters, max_norm):
        """MPS has no foreach kernels, so the trainer must not request them."""
        return clip_grad_norm(parameters, max_norm, foreach=False)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", clip_as_on_mps)
    trainer = build_preset(preset).build_trainer(CPU)
    with OperatorRecorder() as recorder:
        trainer.take_step()
    assert len(recorder.operators) > 40
    assert torch.float64 not in recorder.dtypes  # MPS has no float64.
    backends_by_operator = {operator: list_backends(operator) for operator in recorder.operators}
    assert [name for name, backends in backends_by_operator.items() if backends and {"MPS", "CUDA"} - backends] == []


def test_predictions_and_anchors_stay_in_float32_under_bfloat16(plan):
    components = build_components(plan(steps=1))
    network = components.network.train()
    with Hardware(torch.device("cpu"), torch.bfloat16).autocast():
        preds, anchors = network(255 * torch.rand(1, 3, 32, 640))
    assert preds.dtype == torch.float32
    assert anchors[150].tolist() == [594, -6, 610, 10]
    objects = make_objects([[600, 1, 601, 2]], landmarks=[[[600.5, 1.5, 1]] * 2])
    losses = compute_losses(network, components.assigner, preds, anchors, collate_targets([objects]))
    total = sum(loss.total for loss in losses.values())
    total.backward()
    assert total.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_float16_skips_steps_that_overflow_and_resumes_with_its_loss_scale(plan, monkeypatch):
    monkeypatch.setattr("muntin.training.trainer.INITIAL_LOSS_SCALE", 2.0**20)
    training_plan = plan(steps=20, set={"train.batch": 1, "model.size": 32, "model.features.0.max_stride": 8})
    float16 = Hardware(torch.device("cpu"), torch.float16)
    trainer = build_components(training_plan).build_trainer(float16)
    initial_weights = [parameter.clone() for parameter in trainer.trainable_parameters]

    def has_updated_weights():
        return not all(map(torch.equal, initial_weights, trainer.trainable_parameters, strict=True))

    trainer.take_step()
    assert trainer.scaler.get_scale() == 2.0**19
    assert not has_updated_weights()

    resumed_trainer = build_components(training_plan).build_trainer(float16)
    resumed_trainer.load_state(trainer.ema_weights, trainer.get_state())
    while not has_updated_weights() and trainer.step < 20:
        trainer.take_step()
        resumed_trainer.take_step()
    assert has_updated_weights()
    torch.testing.assert_close(resumed_trainer.ema_weights, trainer.ema_weights, atol=0, rtol=0)
    assert resumed_trainer.scaler.state_dict() == trainer.scaler.state_dict()


def test_non_finite_loss_raises_with_the_step_and_a_lower_learning_rate(plan):
    trainer = build_components(plan(steps=30, set={"train.lr": 1e30})).build_trainer(CPU)
    with pytest.raises(DivergenceError, match=r"train\.lr=1e\+29") as error:
        for _ in range(30):
            trainer.take_step()
    assert error.value.step == trainer.step + 1
