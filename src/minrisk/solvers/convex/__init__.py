"""Solvers for linear models that prove how close to the optimum they end.

They hold the parameters as one array `theta` with a column per output: a row for each encoded
column, and a last row for the intercept, which stays 0 in a model without one.
"""
