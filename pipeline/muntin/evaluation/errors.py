"""The errors of `eval`, `compare` and `pick`."""

from muntin.utils.errors import MuntinError


class NoSharedClassError(MuntinError):
    """A model has no class in common with the labels, or with the model that it is compared with."""


class NoScorableObjectError(MuntinError):
    """No usable image has an object of the scored classes."""


class NoUnseenImageError(MuntinError):
    """No image is left once those that the models were trained on are excluded."""
