# conda env create -f environment.yml && conda activate gpusvm && pip install --no-deps --no-build-isolation -e .
# For an NVIDIA GPU, also: conda install -c conda-forge "cupy>=14.0"
name: gpusvm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - joblib>=1.4
  - numba>=0.61
  - numpy>=2.0
  - pandas>=2.2.2
  - psutil>=5.9
  - pyarrow>=18
  - scikit-learn>=1.7
  - scipy>=1.15
  - tqdm>=4.66
  - typer>=0.16
  - pip
  - setuptools>=77
  # For plots, clusters, ONNX and the tests.
  - distributed
  - hypothesis
  - imbalanced-learn
  - matplotlib-base
  - onnxruntime
  - polars
  - pytest
  - pytest-benchmark
  - pytest-xdist
  - skl2onnx
  - skops
