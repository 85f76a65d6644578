"""What can go wrong with a device."""


class DeviceError(RuntimeError):
    """The device that was asked for can't be used."""


class GpuDistrustedError(DeviceError):
    """A GPU that "auto" chose gave a wrong answer. The same job will now run on the CPU, so its owner repeats it."""


class DeviceWarning(UserWarning):
    """The GPU that would have been used is missing or unusable, so the work runs on the CPU."""
