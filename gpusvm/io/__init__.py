"""Data files, the preparation of their columns, and models in LIBSVM's and ONNX's formats."""

from gpusvm.io.data.data_file import read_data
from gpusvm.io.data.dataset import Dataset
from gpusvm.io.models.libsvm_model import read_libsvm_model, write_libsvm_model
from gpusvm.io.models.onnx_model import register_onnx_converters, write_onnx_model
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
