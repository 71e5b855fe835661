"""The default networks: "mlp", a hyperparameter search with an ensemble of its best, and "cnn"."""
