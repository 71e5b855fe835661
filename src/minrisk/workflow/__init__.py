"""From a file to a scored, saved model, and from a model and a file to predictions or scores.

This is all that the commands do. Its modules are imported apart, so that predicting starts quickly.
"""
