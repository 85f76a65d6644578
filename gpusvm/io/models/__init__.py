"""Models in gpusvm's, LIBSVM's and ONNX's formats."""
