"""ONNX graphs of the estimators and of `Preparation`, through skl2onnx. Only `io.models` imports them."""
