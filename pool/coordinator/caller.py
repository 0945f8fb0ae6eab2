"""What a command tells the coordinator about where it runs."""

import re
from pathlib import Path

from msgspec import Struct

# Settings of the machine rather than of one job. The local node gets the caller's, as a peer gets
# its own login's. Any other variable reaches an operator only through --env.
_MACHINE_NAMES = re.compile(
    r"LANG|LC_.*|TZ|TMPDIR|XDG_(CACHE|CONFIG)_HOME|(DY)?LD_LIBRARY_PATH"
    r"|VIRTUAL_ENV|CONDA_PREFIX|PYTHONPATH|PYENV_VERSION|PIP_.*|UV_.*"
    r"|HF_(HOME|ENDPOINT|HUB_.*)|TORCH_HOME"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|(?i:(https?|no)_proxy)"
)


class Caller(Struct, frozen=True):
    cwd: Path
    env: dict[str, str]

    @property
    def machine_env(self) -> dict[str, str]:
        return {name: value for name, value in self.env.items() if _MACHINE_NAMES.fullmatch(name)}
