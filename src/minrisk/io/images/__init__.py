"""Reads images. Only `decoding` imports Pillow, and only when an image is to be read."""
