import torch

from muntin_plugins.optimisers.muon import Muon


def test_muon_update_of_a_convolution_matches_torch_muon_on_the_flattened_weight():
    torch.manual_seed(0)
    initial_weight = torch.randn(8, 24)
    gradients = torch.randn(3, 8, 24)
    actual = torch.nn.Parameter(initial_weight.view(8, 6, 2, 2).clone())
    expected = torch.nn.Parameter(initial_weight.clone())
    settings = {"lr": 0.1, "weight_decay": 0.5}
    optimisers = [
        Muon([{"params": [actual], **settings}], torch.float32),
        torch.optim.Muon([expected], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings),
    ]
    for gradient in gradients:
        for optimiser, weight in zip(optimisers, (actual, expected), strict=True):
            weight.grad = gradient.view_as(weight).clone()
            optimiser.step()
    torch.testing.assert_close(actual.flatten(1), expected, atol=3e-3, rtol=0)
