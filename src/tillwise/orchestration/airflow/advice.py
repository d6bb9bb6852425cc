"""Rewords advice that names a command's option, for someone who has only the form."""

import re
import shlex

# One shell word, less the punctuation of the sentence around it.
_COLUMN = r"""--column ((?:'[^']*'|"'")+|[^\s']*[^\s'.,])"""
_BOXES = {"column": "columns", "version": "version"}


def for_the_form(message: str) -> str:
    message = re.sub(rf"{_COLUMN}(?: {_COLUMN})*", _column_lines, message)
    message = re.sub(r", as in --input (\w+)=FILE", r", in the box `\1`", message)
    message = re.sub(r"--version (\d+)", r"\1 in the box `version`", message)
    return re.sub(r"--(column|version)\b", lambda found: f"the box `{_BOXES[found[1]]}`", message)


def _column_lines(options: re.Match[str]) -> str:
    lines = [f"`{shlex.split(word)[0]}`" for word in re.findall(_COLUMN, options[0])]
    return f"the line{'s' * (len(lines) > 1)} {' and '.join(lines)} in the box `columns`"
