"""Chooses what the user left open: a regularizer's strength, and the columns to keep."""
