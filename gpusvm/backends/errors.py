"""What can go wrong with a device."""


class DeviceError(RuntimeError):
    """The device that was asked for can't be used."""


class StartAgainError(RuntimeError):
    """A back end has withdrawn from a job. The same job will now get another, so its owner repeats it."""


class GpuDistrustedError(DeviceError, StartAgainError):
    """A GPU that "auto" chose has failed, or has given a wrong answer."""


class DeviceWarning(UserWarning):
    """The GPU that would have been used is missing or unusable, so the work runs on the CPU."""
