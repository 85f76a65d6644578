"""The first release's pickles look for these classes here."""

from gpusvm.fitting.functions import Record
from gpusvm.fitting.model import KernelModel

__all__ = ["KernelModel", "Record"]
