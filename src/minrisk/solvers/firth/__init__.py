"""Firth's penalized likelihood: its objective, its minimisation, and the solver that fits it."""
