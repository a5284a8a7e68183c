import torch

from muntin.config.resolver import PipelineResolver
from muntin.model import Network
from muntin.training.batch_norm import recalibrate_batch_norm
from support.structures import make_task


def test_recalibration_sets_only_the_deepest_layers_to_the_statistics_of_the_given_images():
    features = [{"use": "timm", "name": "test_resnet", "freeze": 0}, {"use": "pyramid", "width": 8}]
    resolver = PipelineResolver({"model": {"features": features, "anchors": "grid", "heads": ["classify_localize"]}})
    network = Network.assemble(resolver.pipeline.model, make_task(), resolver.registry)
    initial_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    images = 255 * torch.rand(4, 3, 256, 256)

    recalibrate_batch_norm(network, [images])

    changed_names = [
        name for name, value in network.state_dict().items() if not torch.equal(value, initial_state[name])
    ]
    assert changed_names
    assert all(name.startswith("features.0.body.layer4.") for name in changed_names)
    layer = network.features[0].body.layer4[0].bn1
    layer_inputs = []
    layer.register_forward_pre_hook(lambda _, inputs: layer_inputs.append(inputs[0]))
    network(images)
    torch.testing.assert_close(layer.running_mean, layer_inputs[0].mean((0, 2, 3)))
