"""Running and exporting a trained model."""

from towerpack.predict.online import OnlinePredictor, PredictorBase

__all__ = ["OnlinePredictor", "PredictorBase"]
