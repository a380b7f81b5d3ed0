"""Training: from settings and data to a saved model."""
