"""Choosing a device by a trial step."""

import pytest
import torch

from muntin.training.devices import choose_hardware
from muntin.training.errors import DeviceError
from muntin.training.trainer import Trainer

SECOND_CPU = torch.device("cpu", 1)


def simulate_cuda(monkeypatch, device):
    """Make `device` stand in for the machine's CUDA device."""
    monkeypatch.setattr("muntin.training.devices.find_accelerators", lambda: {"cuda": device})


def test_failing_accelerator_is_logged_and_the_cpu_trains_the_same_weights(train, monkeypatch, capsys):
    expected = train(steps=2, set={"train.device": "cpu"}).read_checkpoint().weights
    simulate_cuda(monkeypatch, torch.device("meta"))  # No kernel of this device computes values.
    actual = train(steps=2).read_checkpoint().weights
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert "Not training on cuda" in capsys.readouterr().err


def test_named_accelerator_that_fails_its_trial_is_an_error(build_preset, monkeypatch):
    simulate_cuda(monkeypatch, torch.device("meta"))
    with pytest.raises(DeviceError, match=r"cuda.*train\.device=cpu"):
        choose_hardware("cuda", "auto", build_preset().run_trial_step)


def test_named_accelerator_that_is_missing_is_an_error(monkeypatch):
    monkeypatch.setattr("muntin.training.devices.find_accelerators", dict)
    with pytest.raises(DeviceError, match="cuda") as error:
        choose_hardware("cuda", "auto", lambda _: pytest.fail("a trial step was taken"))
    assert error.value.key == "train.device"


@pytest.mark.parametrize("fault", [None, "loss", "gradient", "update"])
def test_accelerator_is_chosen_only_if_its_trial_agrees_with_the_cpu(build_preset, monkeypatch, capsys, fault):
    compute_gradients = Trainer.compute_gradients

    def compute_faulty_gradients(trainer, images, targets):
        losses = compute_gradients(trainer, images, targets)
        if trainer.hardware.device != SECOND_CPU:
            return losses
        for parameter in trainer.trainable_parameters:
            if fault == "gradient":
                parameter.grad = parameter.grad.flip(0).clone()
            elif fault == "update":
                parameter.data += 0.01
        return {name: 2 * loss for name, loss in losses.items()} if fault == "loss" else losses

    components = build_preset()
    simulate_cuda(monkeypatch, SECOND_CPU)
    monkeypatch.setattr(Trainer, "compute_gradients", compute_faulty_gradients)
    with components.open_hardware() as hardware:
        assert (hardware.device == SECOND_CPU) == (fault is None)
    assert (f"its {fault} " in capsys.readouterr().err) == (fault is not None)
