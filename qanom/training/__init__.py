"""`TrainableFeatureMap`, and the training of its weights."""

from qanom.training.feature_map import TrainableFeatureMap
from qanom.training.trainer import Training, pending_training

__all__ = ["TrainableFeatureMap", "Training", "pending_training"]
