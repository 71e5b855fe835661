"""The model file: a safetensors file with a JSON document that describes the model."""

from minrisk.io.model_file.container import FORMAT_VERSION, fingerprint, read_model, save

__all__ = ["FORMAT_VERSION", "fingerprint", "read_model", "save"]
