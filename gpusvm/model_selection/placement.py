"""Whether a search's X stays on its GPU."""

from collections.abc import Sequence
from typing import Any

from sklearn import get_config

from gpusvm.backends.arrays import from_gpu, gpu_of, header_of, is_sparse, to_host
from gpusvm.fitting.device_table import DeviceTable
from gpusvm.model_selection.jobs import fits_as_ours, is_from_sklearn


def placed(X: Any, estimator: Any, candidates: Sequence[dict[str, Any]], scorer: Any, client: Any) -> Any:
    """Dense data stays on its GPU if only gpusvm will read it, and there. Otherwise it goes to the host, once."""
    if gpu_of(X) is None:
        return X
    if is_sparse(X) or client is not None or not (fits_as_ours(estimator) and is_from_sklearn(scorer)):
        return to_host(X)
    if get_config()["array_api_dispatch"]:  # scikit-learn then splits only the arrays of libraries that it knows.
        return to_host(X)
    settings = (estimator.get_params(deep=False) | candidate for candidate in candidates)
    if any(callable(params.get("kernel")) or params.get("device") == "cpu" for params in settings):
        return to_host(X)
    return DeviceTable(from_gpu(X), header_of(X))
