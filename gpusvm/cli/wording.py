"""The library's messages mention arguments. The command line shows its flags in their place."""

from gpusvm.messages import Mention, message_of

# The arguments that have no flag of the same name.
OTHER_WORDS = {
    "C": "--cost",
    "estimator": "-s epsilon-svr",
    "pos_label": "--positive",
    "scaler": "--scale",
    "warm_start": "a rerun with --checkpoint",
}
PYTHON_ONLY = "max_iter", "multi_class"


def with_flags(source: object) -> str:
    """The message of an error, a warning or a note."""
    return message_of(source).worded(_as_flag)


def flag_of(name: str) -> str:
    return OTHER_WORDS.get(name) or "--" + name.replace("_", "-")


def _as_flag(mention: Mention) -> str:
    flag = flag_of(mention.name)
    value = mention.value
    if mention.name in PYTHON_ONLY:
        return f"{mention.text} in Python"
    if value is None or value is True:
        return flag
    if value is False:
        return "--no-" + flag.removeprefix("--")
    return f"{flag} {value:g}" if isinstance(value, float) else f"{flag} {value}"
