"""The library's messages name arguments. The command line shows its flags in their place."""

import re

# Arguments whose flag has the same name. Some are common words, so those count only as `name=value`.
ARGUMENTS = "target|format|delimiter|decimal|encoding|drop|tol|nu|epsilon|gamma|degree|coef0|max_time|cache_size"
REWORDED = {
    r"use SVR\b": "use -s epsilon-svr",
    r"(?:for example )?with StandardScaler(?: or MinMaxScaler)?": "with --scale",
    r"warm_start=True continues": "with --checkpoint, a rerun continues",
    r"warm_start=True": "--checkpoint",
    r"limit, which max_iter replaces": "limit",
    r"Use multi_class='ovr'": "In Python, use multi_class='ovr'",  # which has no flag
    r"header=True": "--header",
    r"header=False": "--no-header",
    rf"({ARGUMENTS})=(?:\.\.\.|'([^']*)'|([-+.\de]*\d)(?![\w/]))": "--{0} {1}{2}",
    r"(max_time|cache_size)(?![\w/=]|\.\w)": "--{0}",
}
# Quoted text is the user's own, such as a column's name. So is a path, in which a name follows no space.
QUOTED = r"'[^']*'"
PHRASES = re.compile(rf"(?<=[ (])(?:{'|'.join([QUOTED, *REWORDED])})")


def with_flags(message: str) -> str:
    return PHRASES.sub(_reworded, message)


def _reworded(phrase: re.Match[str]) -> str:
    for pattern, wording in REWORDED.items():
        if found := re.fullmatch(pattern, phrase[0]):
            return wording.format(*(part.replace("_", "-") for part in found.groups(""))).strip()
    return phrase[0]
