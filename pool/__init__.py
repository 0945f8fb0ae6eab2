"""Turn the machines you can SSH into into one batch computer."""

from pool.errors import NotFound, PoolError, TryLater, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pool.client import Job, JobFailed, Pool

__version__ = "0.1.0"
__all__ = ["Job", "JobFailed", "NotFound", "Pool", "PoolError", "TryLater", "UsageError"]


def __getattr__(name: str) -> object:
    # Lazy, because every command and the coordinator import this package on their way up.
    if name not in __all__:
        raise AttributeError(f"module 'pool' has no attribute {name!r}")
    from pool import client

    return getattr(client, name)
