"""What can go wrong with a device."""


class DeviceError(RuntimeError):
    """The device that was asked for can't be used."""


class WrongAnswerError(DeviceError):
    """A GPU's solution failed the check on the host."""

    def __init__(self, message: str, device: str = "") -> None:
        super().__init__(message)
        self.device = device


class DeviceWarning(UserWarning):
    """The GPU that would have been used is missing or unusable, so the work runs on the CPU."""
