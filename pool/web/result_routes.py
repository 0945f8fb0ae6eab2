"""Downloads. All are attachments, so that nothing an operator wrote runs as this site."""

import contextlib
import itertools
import os
import shutil
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Annotated, Any, BinaryIO
from urllib.parse import quote, unquote_to_bytes

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.concurrency import run_in_threadpool
from typing_extensions import TypedDict

from pool.formats.deliver import print_values
from pool.shapes import JobView
from pool.web.access import TICKET_S, Caller, Visitor
from pool.web.job_routes import JobNumber
from pool.web.messages import document

_CHUNK_BYTES = 1 << 20
_BYTES = "application/octet-stream"
_DOWNLOAD: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {_BYTES: {}}}},
}

router = APIRouter(prefix="/v1/jobs/{job}", tags=["Results"])


class ResultFile(TypedDict):
    name: str
    bytes: int
    url: str


class Results(TypedDict):
    values: bool
    """Whether it has values or stdout, apart from any files."""
    files: list[ResultFile]
    more: bool


class Ticket(TypedDict):
    ticket: str
    expires_s: int


@router.get("/result", **_DOWNLOAD)
async def download_the_result(
    job: JobNumber,
    visitor: Caller,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the end.")] = 0,
) -> Response:
    """The job's values as JSON Lines, else its stdout, else its output. 409 until it ends."""
    if wait:
        with contextlib.suppress(TimeoutError):
            await visitor.pool.follow(job, logs=False, progress=False, timeout=wait).afinish()
    return await run_in_threadpool(_result, visitor, job)


def _result(visitor: Visitor, number: int) -> Response:
    job = _ended(visitor, number)
    delivery = job["delivery"]
    if delivery and delivery["values"]:
        name = f"job-{number}.json" + ("" if delivery["single"] else "l")
        body = _piped(partial(print_values, _kept(job, delivery["values"]), delivery["single"]))
    elif delivery and delivery["stream"]:
        name = f"job-{number}.out"
        body = _piped(partial(_copy, _kept(job, delivery["stream"])))
    elif job["output"]:
        return _output(visitor, job)
    else:
        return Response(status_code=204)
    return _streamed(_delivering(visitor, job, body), name)


async def _delivering(
    visitor: Visitor, job: JobView, body: AsyncGenerator[bytes, None]
) -> AsyncIterator[bytes]:
    """pool keeps its copy at least until the job's owner has been sent all of it."""
    async with contextlib.aclosing(body):
        async for chunk in body:
            yield chunk
    if job["owner"] == visitor.token["owner"]:
        await run_in_threadpool(visitor.pool.delivered, job["id"])


def _copy(path: Path, out: BinaryIO) -> None:
    with path.open("rb") as file:
        shutil.copyfileobj(file, out, _CHUNK_BYTES)


@router.get("/output", **_DOWNLOAD)
def download_the_output(job: JobNumber, visitor: Caller) -> Response:
    """The file that the job published, or its folder as a tar archive."""
    return _output(visitor, _ended(visitor, job))


def _output(visitor: Visitor, job: JobView) -> Response:
    root, name = _output_of(visitor, job), f"job-{job['id']}"
    if root.is_dir():
        return _streamed(_piped(partial(_archive, root, name)), f"{name}.tar")
    return _file(root, root.name)


@router.get("/files", response_model=Results)
def list_result_files(
    job: JobNumber,
    visitor: Caller,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """The output's files, folder by folder, in the order of their names."""
    view = _ended(visitor, job)
    found = _files(_output_of(visitor, view)) if view["output"] else iter(())
    files = [
        {"name": name, "bytes": path.stat().st_size, "url": f"/v1/jobs/{job}/files/{_quoted(name)}"}
        for name, path in itertools.islice(found, skip, skip + limit)
    ]
    values = bool((delivery := view["delivery"]) and (delivery["values"] or delivery["stream"]))
    return document({"values": values, "files": files, "more": next(found, None) is not None})


@router.get("/files/{name:path}", **_DOWNLOAD)
def download_a_file(job: JobNumber, name: str, request: Request, visitor: Caller) -> Response:
    """One file of the output. Ranges are honoured."""
    # The router's own decoding would lose bytes that are not UTF-8.
    name = os.fsdecode(unquote_to_bytes(request.scope["raw_path"]).split(b"/", 5)[5])
    root = _output_of(visitor, _ended(visitor, job))
    path = root if root.is_file() and name == root.name else root / name
    if not os.path.isfile(path) or not path.resolve().is_relative_to(root):
        raise HTTPException(404, f"The result of job {job} has no file {name!r:.200}.")
    return _file(path, path.name)


@router.post("/ticket", response_model=Ticket)
async def get_a_download_ticket(job: JobNumber, request: Request, visitor: Caller) -> Response:
    """For browsers: `?ticket=` stands in for the token in one download from this job."""
    await run_in_threadpool(visitor.pool.job_view, job)
    ticket = request.app.state.keys.issue_ticket(visitor, job)
    return document({"ticket": ticket, "expires_s": TICKET_S})


def _ended(visitor: Visitor, number: int) -> JobView:
    job = visitor.pool.job_view(number)
    if job["finished_at"] is None:
        reason = f"Job {number} is still {job['state']}. Ask again, or with ?wait=SECONDS."
        raise HTTPException(409, reason, {"Retry-After": "1"})
    if job["delivery"] or job["output"]:
        return job
    if job["state"] == "done":
        raise _gone(job)
    raise HTTPException(409, visitor.sees.text(job["error"] or f"Job {number} has no result."))


def _gone(job: JobView) -> HTTPException:
    return HTTPException(410, f"The result of job {job['id']} is no longer kept. Run it again.")


def _kept(job: JobView, path: str) -> Path:
    if not os.path.isfile(path) and not os.path.isdir(path):
        raise _gone(job)
    return Path(path).resolve()


def _output_of(visitor: Visitor, job: JobView) -> Path:
    if not job["output"]:
        raise HTTPException(404, f"Job {job['id']} wrote no files. Its values are at /result.")
    root = _kept(job, job["output"])
    # A folder named on the command line may hold much that the job did not write.
    own = (visitor.workspace.jobs / str(job["id"]), visitor.results)
    if not visitor.is_admin and not any(root.is_relative_to(each.resolve()) for each in own):
        raise HTTPException(
            403, "This job wrote outside pool's folders. That needs an admin token."
        )
    return root


def _files(root: Path) -> Iterator[tuple[str, Path]]:
    """Regular files only: a link could lead out of the result."""
    if root.is_file():
        yield root.name, root
    for folder, subfolders, names in os.walk(root):
        subfolders.sort()
        prefix = os.path.join(folder, "").removeprefix(os.path.join(root, ""))
        for name in sorted(names):
            path = Path(folder, name)
            if path.is_file() and not path.is_symlink():
                yield prefix + name, path


def _archive(root: Path, top: str, out: BinaryIO) -> None:
    sizes: dict[str, Any] = {"bufsize": _CHUNK_BYTES, "copybufsize": _CHUNK_BYTES}
    with tarfile.open(fileobj=out, mode="w|", format=tarfile.GNU_FORMAT, **sizes) as archive:
        for name, path in _files(root):
            entry, stat = tarfile.TarInfo(f"{top}/{name}"), path.stat()
            entry.size, entry.mtime = stat.st_size, int(stat.st_mtime)
            entry.mode = 0o755 if stat.st_mode & 0o100 else 0o644
            with path.open("rb") as file:
                archive.addfile(entry, file)


def _quoted(name: str) -> str:
    return quote(os.fsencode(name))


def _attachment(name: str) -> dict[str, str]:
    quoted = _quoted(name)
    spelled = f'filename="{name}"' if quoted == name else f"filename*=UTF-8''{quoted}"
    return {"Content-Disposition": f"attachment; {spelled}"}


def _file(path: Path, name: str) -> Response:
    response = FileResponse(path, headers=_attachment(name), media_type=_BYTES)
    response.chunk_size = _CHUNK_BYTES
    return response


def _streamed(body: AsyncIterator[bytes], name: str) -> Response:
    return StreamingResponse(body, headers=_attachment(name), media_type=_BYTES)


async def _piped(write: Callable[[BinaryIO], None]) -> AsyncGenerator[bytes, None]:
    """What `write` writes, at the reader's pace. If it fails, so does the download."""
    reading, writing = os.pipe()
    outcome: Future[None] = Future()

    def produce() -> None:
        try:
            with open(writing, "wb", buffering=_CHUNK_BYTES) as out:
                write(out)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    with open(reading, "rb") as pipe:
        Thread(target=produce, daemon=True).start()
        while chunk := await run_in_threadpool(pipe.read, _CHUNK_BYTES):
            yield chunk
    await run_in_threadpool(outcome.result)
