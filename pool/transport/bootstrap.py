"""Turning a bare Python into an agent, over its stdin and stdout."""

import functools
import hashlib
import json
import zlib
from pathlib import Path

from msgspec import Struct

import pool.agent
from pool.config.nodes import Node
from pool.transport import shell
from pool.transport.channel import Channel
from pool.transport.diagnosis import quoted
from pool.transport.link import AgentSettings, LinkError
from pool.transport.login import new_marker

# Runs one line from stdin, read unbuffered. Files in the working folder must not shadow modules.
PYTHON_ARGUMENTS = (
    "-S",
    "-c",
    "import io,sys;sys.path[:]=filter(None,sys.path);exec(io.FileIO(0,closefd=False).readline())",
)


class Code(Struct, frozen=True):
    digest: str
    sizes: dict[str, int]
    bundle: bytes
    installer: str


@functools.cache
def agent_code() -> Code:
    folder = Path(pool.agent.__file__).parent
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.py")}
    text = json.dumps({name: files[name].decode() for name in sorted(files)}).encode()
    return Code(
        digest=hashlib.sha256(text).hexdigest()[:16],
        sizes={name: len(data) for name, data in files.items()},
        bundle=zlib.compress(text, 1),
        installer=Path(__file__).with_name("installer.py").read_text(),
    )


async def start_agent(node: Node, agent: AgentSettings, channel: Channel) -> None:
    """Returns once all further bytes on the channel are the agent's frames."""
    code, marker = agent_code(), new_marker()
    order = {
        "marker": marker,
        "root": agent.root,
        "code": code.digest,
        "sizes": code.sizes,
        "bundle_bytes": len(code.bundle),
        "settings": {"instance": agent.instance, "persist": agent.persist},
    }
    channel.write(f"exec({code.installer!a});main({order!a})\n".encode())
    answer = await channel.read_marked(marker)
    if answer == "send":
        channel.write(code.bundle)
        answer = await channel.read_marked(marker)
    if answer != "ready":
        raise _failure(node, answer or "", await channel.last_words())


def _failure(node: Node, answer: str, said: str) -> LinkError:
    word, _, detail = answer.partition(" ")
    choose_python = "Install Python 3.8 or later there, or set `python` for this node to its path."
    if word == "unwritable":
        fix = "Make room there, or set `root` for this node to a folder that you can write."
        return LinkError(node.name, f"cannot write to {detail}.", fix)
    # Python 2 stops at the installer's first annotation.
    if word == "old" or "def main(order" in said:
        cause = f"{node.python} there is too old ({detail or 'Python 2'})."
        return LinkError(node.name, cause, choose_python, refused=True)
    if shell.NOT_FOUND in said:
        program = said.rpartition(shell.NOT_FOUND)[2].splitlines()[0].strip()
        is_python = Path(program).name == Path(node.python).name
        fix = choose_python if is_python else "Put it on the PATH of your login shell there."
        return LinkError(node.name, f"{program} was not found there.", fix, refused=True)
    return LinkError(node.name, f"the agent did not start.{quoted(said)}")
