"""Code that is written with the autodiff, as data. Model files and the ONNX export share it."""
