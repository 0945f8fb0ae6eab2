"""Publishing a large result with no copy, by moving the job's own file into place.

The part gets a second name, then a receipt that says where it is going and with what mark, then
loses its own name. A job that is fused again copies it back, if the user has left it as it was.
"""

import json
import os
import shutil
import stat
import sys
from contextlib import suppress
from pathlib import Path

from pool.formats.marks import mark_of


def lend(part: Path, place: str) -> bool:
    """Put `part` in place of an empty new file, if it can pass for that."""
    link = Path(f"{place}-lent")
    with suppress(OSError):
        mode = stat.S_IMODE(os.stat(place).st_mode)
        if sys.platform == "linux" and _access(part) == _access(place):
            link.unlink(missing_ok=True)
            os.link(part, link)
            try:
                link.chmod(mode)
                link.touch()
                link.replace(place)
                return True
            finally:
                link.unlink(missing_ok=True)
    return False


def write_receipt(part: Path, published: str, mark: str) -> None:
    """Before the user can see it."""
    _receipt(part).write_text(json.dumps([published, mark]))


def take_back(part: Path) -> None:
    """Afterwards the part is the job's alone and as it was made, or else it is missing."""
    receipt, copy = _receipt(part), part.with_name(f"{part.name}.copy")
    if not receipt.exists():
        return
    # A receipt that was cut short is of a part that never left.
    with suppress(ValueError):
        published, mark = json.loads(receipt.read_text())
        source = part if part.exists() else published
        if os.path.isfile(source) and os.access(source, os.R_OK):
            shutil.copyfile(source, copy)
            if mark_of(copy, copy.stat()) == mark:
                copy.replace(part)
                receipt.unlink()
                return
            copy.unlink()
        part.unlink(missing_ok=True)


def _receipt(part: Path) -> Path:
    return part.with_name(f"{part.name}.lent")


def _access(path: str | Path) -> tuple[object, ...]:
    """A folder can give its new files a group, an ACL or a label, which a link would not get."""
    status = os.stat(path)
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_dev, status.st_uid, status.st_gid, attributes
