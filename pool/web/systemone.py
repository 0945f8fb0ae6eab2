"""Typed decisions in the format of TypeSafe's API, answered by warm `decide` workers."""

import asyncio
import datetime
import json
import re
import runpy
import time
import uuid
from collections import Counter
from typing import Any

import anyio
from fastapi import APIRouter, HTTPException, Request, Response
from typing_extensions import TypedDict

from pool.client import Pool
from pool.config.operators import BUILTINS
from pool.errors import PoolError, TryLater, UsageError
from pool.web.access import Caller
from pool.web.budgets import require_funds
from pool.web.messages import document, read_object
from pool.web.settings import Settings

OPERATOR = "decide"
PATIENCE_S = 60.0

# The operator's own rules, so that what passes here is what a worker accepts.
_RULES = runpy.run_path(str(BUILTINS / OPERATOR / "questions.py"))
_ENVELOPE = frozenset(("model", "usage", "answers", "latency_ms", "coalesced", "truncated"))
# Some limits, such as on a question's tokens, are known only to the loaded model.
_REFUSED_BY_MODEL = re.compile(r"(?s)(?:^bad input|, in run\n.*\nValueError): ([^\n/]+)\n?$")
_STARTED_ON = datetime.date.today().isoformat()
_SCHEMA = {
    "type": "object",
    "required": ["state", "questions"],
    "properties": {
        "state": {"type": ["string", "object", "array"], "description": "What is asked about."},
        "questions": {
            "type": ["object", "array"],
            "description": "By id: `type` (choice, score or noul), `instructions`, `criteria`.",
        },
        "model": {"type": "string", "description": "Ignored: the server's owner chooses it."},
    },
}

router = APIRouter(prefix="/v1", tags=["Decisions"])


class Decision(TypedDict):
    model: str
    usage: dict[str, int]
    answers: dict[str, dict[str, Any]]
    latency_ms: float


class Model(TypedDict):
    name: str
    description: str
    release_date: str


class Models(TypedDict):
    models: list[Model]


class Decider:
    """A computation outlives its requests: a client that gave up will soon ask again."""

    def __init__(self, settings: Settings) -> None:
        self._params = {"requests": True, **({"model": settings.model} if settings.model else {})}
        self._limit = settings.max_questions_waiting
        self._threads = anyio.CapacityLimiter(self._limit)
        self._in_flight: dict[str, asyncio.Task[Any]] = {}
        self._fates = Counter(computed=0, shared=0, refused=0)

    def tally(self) -> dict[str, int]:
        return dict(self._fates)

    async def decide(self, pool: Pool, record: dict[str, Any]) -> tuple[Any, bool]:
        """The answer, and whether it was shared. Owners share none: each pays for their own."""
        key = json.dumps([pool.owner, record])
        shared = key in self._in_flight
        if not shared:
            self._start(key, pool, record)
        self._fates["shared" if shared else "computed"] += 1
        computation = self._in_flight[key]
        await asyncio.wait([computation], timeout=PATIENCE_S)
        if not computation.done():
            raise TryLater("No answer yet: the model is loading, or no node is free. Ask again.")
        try:
            return computation.result(), shared
        except UsageError as error:
            # The request was checked, so the fault is in the pool's set-up.
            raise TryLater(f"The model is not ready. {error}") from None
        except PoolError as error:
            if refusal := _REFUSED_BY_MODEL.search(str(error)):
                raise HTTPException(400, refusal[1]) from None
            raise

    def _start(self, key: str, pool: Pool, record: dict[str, Any]) -> None:
        if len(self._in_flight) >= self._limit:
            self._fates["refused"] += 1
            raise TryLater(f"Busy: {self._limit} requests are waiting already. Ask again shortly.")

        def forget(task: asyncio.Task[Any]) -> None:
            del self._in_flight[key]
            if not task.cancelled():
                task.exception()  # Marks a failure as seen, in case every asker has left.

        asking = anyio.to_thread.run_sync(
            pool.ask, OPERATOR, self._params, record, limiter=self._threads, abandon_on_cancel=True
        )
        self._in_flight[key] = asyncio.create_task(asking)
        self._in_flight[key].add_done_callback(forget)


@router.post(
    "/systemone",
    response_model=Decision,
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": _SCHEMA}}}},
)
async def answer_questions(request: Request, visitor: Caller) -> Response:
    """Probabilities for typed questions about a state. The body may be compressed with zstd."""
    started = time.monotonic()
    request.state.reply_headers = headers = {"x-typesafe-request-id": uuid.uuid4().hex}
    record = await _record_of(request)
    require_funds(visitor.token)
    reply, shared = await request.app.state.decider.decide(visitor.payer(), record)
    if not isinstance(reply, dict) or not isinstance(reply.get("answers"), dict):
        raise HTTPException(500, f"The operator {OPERATOR} returned no `answers`.")
    decision = {
        **{name: answer for name, answer in reply["answers"].items() if name not in _ENVELOPE},
        **reply,
        "model": _public_name(reply.get("model", OPERATOR)),
        "latency_ms": round((time.monotonic() - started) * 1000, 2),
        **({"coalesced": True} if shared else {}),
    }
    return document(decision, headers=headers)


async def _record_of(request: Request) -> dict[str, Any]:
    text_only = HTTPException(400, "Images are not supported. Send JSON, with no `assets`.")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise text_only
    body = await read_object(request, _RULES["MAX_BODY_BYTES"])
    if body.get("assets"):
        raise text_only
    try:
        _RULES["state_text"](body.get("state"))
        return {"state": body["state"], "questions": _RULES["normalise"](body.get("questions"))}
    except ValueError as error:
        status = 413 if isinstance(error, _RULES["TooLarge"]) else 400
        raise HTTPException(status, str(error)) from None


@router.get("/models", response_model=Models)
def list_models(request: Request, visitor: Caller) -> Response:
    """The one model that answers. Its `release_date` is the day on which the server started."""
    operator = next(view for view in visitor.pool.operators() if view["name"] == OPERATOR)
    defaults = {param["name"]: param.get("default") for param in operator["params"] or ()}
    name = _public_name(request.app.state.settings.model or defaults.get("model") or OPERATOR)
    model = {"name": name, "description": operator["description"], "release_date": _STARTED_ON}
    return document({"models": [model]})


def _public_name(model: str) -> str:
    """A model that is a folder goes by the folder's own name."""
    return model.rstrip("/").rpartition("/")[2] if model.startswith(("/", "~", ".")) else model
