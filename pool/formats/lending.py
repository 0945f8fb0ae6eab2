"""Publishing a large result with no copy, as a second name for the job's own file.

The user may then edit it, so a receipt beside it keeps its mark, for a job that is fused again.
"""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from pool.formats.marks import mark_of


def lend(part: Path, place: str) -> bool:
    """Put `part` in place of an empty new file, if it can pass for that and was never lent."""
    link = f"{place}-lent"
    with suppress(OSError):
        mode = stat.S_IMODE(os.stat(place).st_mode)
        if sys.platform == "linux" and _access(part) == _access(place):
            Path(link).unlink(missing_ok=True)
            os.link(part, link)
            try:
                _receipt(part).touch(exist_ok=False)
                os.chmod(link, mode)
                os.utime(link)
                os.replace(link, place)
                return True
            finally:
                Path(link).unlink(missing_ok=True)
    return False


def vouch_for(part: Path, mark: str) -> None:
    """Before the user can see it."""
    _receipt(part).write_text(mark)


def is_untouched(part: Path) -> bool:
    try:
        mark = _receipt(part).read_text()
    except FileNotFoundError:
        return True
    return mark == mark_of(part, part.stat())


def _receipt(part: Path) -> Path:
    return part.with_name(f"{part.name}.lent")


def _access(path: str | Path) -> tuple[object, ...]:
    """A folder can give its new files a group, an ACL or a label, which a link would not get."""
    status = os.stat(path)
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_dev, status.st_uid, status.st_gid, attributes
