"""Plugin discovery and pipeline files. This package does not import torch."""

from muntin.config.pipeline import Fraction, Pipeline, TrainSection

__all__ = ["Fraction", "Pipeline", "TrainSection"]
