"""A model with a log link as a tariff: its rating factors, and their relativities."""
