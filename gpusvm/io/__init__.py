"""Data files, the preparation of their columns, and models in LIBSVM's and ONNX's formats."""

from gpusvm.io.data_file import read_data
from gpusvm.io.dataset import Dataset
from gpusvm.io.libsvm_model import read_libsvm_model, write_libsvm_model
from gpusvm.io.onnx_model import register_onnx_converters, write_onnx_model
from gpusvm.io.preparation import Preparation

__all__ = [
    "Dataset",
    "Preparation",
    "read_data",
    "read_libsvm_model",
    "register_onnx_converters",
    "write_libsvm_model",
    "write_onnx_model",
]
