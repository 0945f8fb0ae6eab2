import io
import itertools
from pathlib import Path

import pytest
from msgspec.structs import replace

from pool.agent.records import read_records
from pool.agent.values import encode_result
from pool.formats.deliver import print_values
from pool.formats.fuse import check, fuse
from pool.formats.model import Fragment, Fusing, OutputFile, Result, Splitting
from pool.formats.pieces import read_piece
from pool.formats.split import split
from pool.store.database import Database
from pool.store.published import PublishedTable


class Desk:
    """A working folder in which to split and fuse, as the coordinator does."""

    def __init__(self, root):
        self.cwd, self.data = root / "work", root / "data"
        self.cwd.mkdir()
        self.published = PublishedTable(Database(":memory:"))
        self.notes = []
        self._jobs = itertools.count()

    def write(self, name, data=b"x\n"):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    def split(self, *inputs, mode="records", kind="function", skip=None, **options):
        scratch = self.data / f"scratch{next(self._jobs)}"
        how = Splitting(mode, kind, self.cwd, scratch, inputs, **options)
        return list(split(how, self.notes, skip))

    def names(self, *inputs, **options):
        return [p.name for f in self.split(*inputs, mode="files", **options) for p in f.pieces]

    def records(self, *inputs, **options):
        found = []
        for fragment in self.split(*inputs, **options):
            (piece,) = fragment.pieces
            records = read_records(read_piece(piece), piece.label, piece.dialect, piece.line)
            assert piece.part < 0 or len(records) == fragment.stop - fragment.start
            found.extend(records)
        return found

    def fusing(self, mode=None, gives="values", output=None, **options):
        how = Fusing(mode, gives, self.data / str(next(self._jobs)), self.cwd, **options)
        return replace(how, output=self.cwd / output) if output else how

    def fuse(self, results, *args, **options):
        """`results` is a list, or with a grid a list for each combination."""
        how = self.fusing(*args, **options)
        check(how, self.published)
        groups = results if how.grid else [results]
        return fuse(how, lambda group: iter(groups[group]), self.published)

    def printed(self, results, *args, **options):
        fused = self.fuse(results, *args, **options)
        if fused.stream:
            return fused.stream.read_bytes()
        out = io.BytesIO()
        print_values(fused.values, fused.single, out)
        return out.getvalue()

    def saved(self, results, output, *args, **options):
        return self.fuse(results, *args, output=output, **options).output.read_bytes()

    def listing(self, folder):
        files = (path for path in (self.cwd / folder).rglob("*") if path.is_file())
        return {str(path.relative_to(self.cwd / folder)): path.read_bytes() for path in files}

    @staticmethod
    def values(*values, records=2):
        return [
            Result(n, Fragment(n * records, (n + 1) * records), encode_result(value), None, ())
            for n, value in enumerate(values)
        ]

    @staticmethod
    def stdouts(*texts):
        return [Result(n, Fragment(n, n + 1), None, text, ()) for n, text in enumerate(texts)]

    @staticmethod
    def piped(fragments, command=bytes):
        return [
            Result(n, fragment, None, command(read_piece(fragment.pieces[0])), ())
            for n, fragment in enumerate(fragments)
        ]

    @staticmethod
    def files(fragments, operator):
        """`operator(piece, data)` returns a dict of names and contents."""
        results = []
        for n, fragment in enumerate(fragments):
            made = [operator(piece, read_piece(piece)) for piece in fragment.pieces]
            files = tuple(OutputFile(*file) for each in made for file in each.items())
            results.append(Result(n, fragment, None, None, files))
        return results


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not here")
    return folder
