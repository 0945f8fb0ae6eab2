"""Opening a job on a node: its code, its shared files and its environment."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pool.agent.wire import Message
from pool.config.nodes import Node
from pool.config.operators import BUILTINS
from pool.coordinator.hashing import bytes_of
from pool.coordinator.job import LiveJob
from pool.coordinator.plan import Tree
from pool.coordinator.shipping import INLINE_TREE_BYTES, Shipper
from pool.formats.model import Piece

if TYPE_CHECKING:
    from pool.coordinator.contact import Contact


async def open_job(
    contact: "Contact", shipper: Shipper, job: LiveJob, max_workers: int | None
) -> tuple[int, bool]:
    """Returns the number of warm workers, and whether the job's large files were there already."""
    await job.has_env.wait()
    node, plan = contact.peer.node, job.plan
    inline: list[Piece] = []
    stored: dict[str, Piece] = {}
    code = _listing(plan.code, inline, stored)
    files = {name: _listing(tree, inline, stored) for name, tree in plan.files.items()}
    if stored:
        job.activity[node.name] = "receiving files"
    had_them = await shipper.stock(stored)
    job.activity.pop(node.name, None)
    blob = await asyncio.to_thread(lambda: b"".join(map(bytes_of, inline))) if inline else b""
    reply = await contact.request(
        "open", blob, code=code, files=files, max_workers=max_workers, **_terms(job, node)
    )
    return int(reply["warm"]), had_them and bool(stored)


def _listing(tree: Tree, inline: list[Piece], stored: dict[str, Piece]) -> Message:
    small = sum(piece.length for piece in tree.pieces) <= INLINE_TREE_BYTES
    entries = []
    for piece, sha256 in zip(tree.pieces, tree.sha256s, strict=True):
        rides = small or not piece.length
        if rides:
            inline.append(piece)
        else:
            stored[sha256] = piece
        entries.append((piece.name, piece.executable, piece.length, None if rides else sha256))
    return {"digest": tree.digest, "entries": entries}


def _terms(job: LiveJob, node: Node) -> dict[str, Any]:
    plan, policy = job.plan, job.plan.policy
    resident = node.op.get(plan.operator)
    return {
        "job": job.id,
        "operator": plan.operator,
        "kind": resident.kind if resident else plan.kind,
        "builtin": not resident and Path(plan.operator_folder or "").parent == BUILTINS,
        "entry": plan.entry,
        "command": plan.command,
        "shell": plan.shell,
        "gives": plan.gives,
        "resident": vars(resident) if resident else None,
        "travels": bool(node.ssh),
        "python": node.python,
        "path": plan.path_env if node.is_local else None,
        "requires": plan.requires,
        "outputs": plan.outputs,
        "groups": plan.groups,
        "setup_params": plan.setup_params,
        "count": plan.count,
        "ranged": plan.ranged,
        "priority": plan.priority,
        "cpus": plan.cpus,
        "memory_bytes": plan.memory_bytes,
        "gpus": policy.gpus,
        "prefer_gpu": policy.prefer_gpu,
        "timeout_s": plan.timeout_s,
        "env": job.env,
        "base_env": job.machine_env if node.is_local else {},
    }
