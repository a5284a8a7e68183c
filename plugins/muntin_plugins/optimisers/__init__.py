"""Stages that give the optimiser and the learning-rate schedule."""
