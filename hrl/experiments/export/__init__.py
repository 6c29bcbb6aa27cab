"""`hrl export`: a trained controller as ONNX."""
