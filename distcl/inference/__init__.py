"""Using a trained model: predicting, evaluating, calibrating and exporting it."""
