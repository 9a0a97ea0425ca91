"""Export of a complete model as one ONNX file. Tests compare it with `Model.predict`."""
