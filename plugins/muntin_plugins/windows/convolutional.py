from muntin.model import Network
from muntin_plugins.windows.sliding import Scales, Sliding


class Convolutional(Sliding):
    """Compute every window of a scale in bands of the image, sharing the work where they overlap.

    Args:
        scales: The factors by which the image is resized. A smaller one finds larger objects.
    """

    def __init__(self, network: Network, *, scales: Scales = (1.0,)) -> None:
        super().__init__(network, scales, max_scaled_pixels=25e6)
        self.band_pixels = 2**16
