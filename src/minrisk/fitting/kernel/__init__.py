"""Chooses a kernel's centres and, for "kernel", its kind and its scales."""
