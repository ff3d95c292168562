"""Recognition with a trained model."""
