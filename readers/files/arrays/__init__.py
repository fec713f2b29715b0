"""Files of arrays whose first axis is the samples. Each class listed here gets a config name."""

from .hdf5 import HDF5
from .npy import Numpy

__all__ = ["HDF5", "Numpy"]
