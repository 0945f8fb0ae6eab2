import contextlib
import os
import resource
import sys
from pathlib import Path

import pytest

from pool.agent.values import encode
from pool.errors import PoolError, UsageError
from pool.formats import tree
from pool.formats.fuse import already_done
from pool.formats.lending import take_back


def shout(piece, data):
    return {Path(piece.name).stem + ".out": data.upper()}


@pytest.fixture
def nightly(desk):
    """Runs an operator over `in` into `out`, and returns the inputs it ran on with the outcome."""

    def run(operator=shout, mode=None, split="files", chunk=None, **options):
        how = desk.fusing(mode, "files", "out", **options)
        skip = already_done(how, desk.published) if how.skip_done else None
        fragments = desk.split("in", mode=split, chunk=chunk, skip=skip)
        fused = desk.fuse(desk.files(fragments, operator), mode, "files", "out", **options)
        return [piece.name for fragment in fragments for piece in fragment.pieces], fused

    return run


@pytest.mark.parametrize("chunk", [1, 3])
def test_outputs_go_where_their_inputs_lie(desk, nightly, chunk):
    for name in ("a/x.txt", "b/c/y.txt", "z.txt"):
        desk.write(f"in/{name}", name[0])
    nightly(chunk=chunk)
    assert desk.listing("out") == {"a/x.out": b"A", "b/c/y.out": b"B", "z.out": b"Z"}
    assert (desk.cwd / "out/z.out").stat().st_mode == (desk.cwd / "in/z.txt").stat().st_mode


def test_folders_and_stdout_layouts(desk, nightly):
    desk.write("in/a/x.txt", "x")
    nightly(mode="folders")
    assert desk.listing("out") == {"a/x.txt/x.out": b"X"}
    fused = desk.fuse(desk.piped(desk.split("in", mode="files")), "tree", "stdout")
    assert (fused.output.name, desk.listing(fused.output)) == ("out", {"a/x.txt": b"x"})


def test_given_both_files_go_to_the_output_and_values_to_stdout(desk):
    desk.write("x.txt")
    results = [r._replace(value=encode(1)) for r in desk.files(desk.split("x.txt"), shout)]
    assert desk.printed(results, output="out") == b"1\n"
    assert desk.listing("out") == {"x.out": b"X\n"}


def test_pieces_of_a_cut_file_are_joined_by_format(desk, nightly):
    def operator(piece, data):
        row = data.splitlines()[-1]
        return {"x.csv": data, "n.csv": b"n\n" + row[:1], "l.json": b"[%s]" % row, "t.txt": row}

    desk.write("in/x.csv", "Title\na,b\n1,2\n3,4\n")
    nightly(operator, split="records", chunk=1)
    assert desk.listing("out") == {
        "x.csv": b"Title\na,b\n1,2\n3,4\n",
        "n.csv": b"n\n1\n3",
        "l.json": b"[1,2,\n3,4]\n",
        "t.txt": b"1,23,4",
    }
    for name in ("stats.json", "plot.png"):
        with pytest.raises(PoolError, match="--fuse folders"):
            nightly(lambda piece, data, name=name: {name: b"{}"}, split="records", chunk=1)


@pytest.mark.parametrize("second", ["r", "r/deeper"])
def test_a_collision_publishes_nothing(desk, nightly, second):
    desk.write("in/a")
    desk.write("in/b")
    with pytest.raises(PoolError, match="in/a and in/b both wrote r"):
        nightly(lambda piece, data: {"r" if piece.name == "a" else second: data})
    assert desk.listing("out") == {}


def test_letter_case_collides_only_where_the_disk_ignores_it(desk):
    desk.write("a")
    desk.write("b")
    fragments = desk.split("a", "b", mode="files")
    results = desk.files(fragments, lambda p, data: {"FILE" if p.name == "a" else "file": data})
    tree.refuse_collisions(tree.place(results, "tree", False), folds_case=False)
    with pytest.raises(PoolError, match="ignores letter case"):
        tree.refuse_collisions(tree.place(results, "tree", False), folds_case=True)


@pytest.mark.parametrize("name", ["../escape", "/absolute", "a/../../b"])
def test_names_cannot_leave_the_output(desk, nightly, name):
    desk.write("in/a")
    with pytest.raises(PoolError, match="unsafe file name"):
        nightly(lambda piece, data: {name: data})


def test_a_rerun_keeps_old_edited_and_foreign_files(desk, nightly):
    for name in ("archived", "edited", "changed"):
        desk.write(f"in/{name}", "old")
    nightly()
    (desk.cwd / "in/archived").unlink()
    desk.write("out/edited.out", "FIX")
    desk.write("out/foreign.out", "mine")
    for name in ("changed", "foreign", "new"):
        desk.write(f"in/{name}", "new")
    _, fused = nightly()
    assert desk.listing("out") == {
        "archived.out": b"OLD",
        "edited.out": b"FIX",
        "changed.out": b"NEW",
        "foreign.out": b"mine",
        "new.out": b"NEW",
    }
    assert "edited.out: it was edited" in fused.notes[0] and "not written by" in fused.notes[1]
    (spare,) = desk.data.glob("*/kept")
    assert desk.listing(spare) == {"edited.out": b"OLD", "foreign.out": b"NEW"}
    assert nightly(force=True)[1].notes == []
    assert desk.listing("out")["foreign.out"] == b"NEW"


@pytest.mark.parametrize("force", [False, True])
def test_links_in_the_output_are_never_written_through(desk, nightly, force):
    desk.write("in/sub/a")
    desk.write("in/b")
    elsewhere = desk.write("elsewhere/precious", "mine")
    (desk.cwd / "out").mkdir()
    (desk.cwd / "out/sub").symlink_to(elsewhere.parent)
    (desk.cwd / "out/b.out").symlink_to(elsewhere)
    assert "leads out of the output" in nightly(force=force)[1].notes[0]
    assert desk.listing("elsewhere") == {"precious": b"mine"}
    assert (desk.cwd / "out/b.out").is_symlink() != force


def test_a_single_output_replaces_only_pools_own_file(desk):
    assert desk.saved(desk.values(1), "x") == b"1\n"
    (desk.cwd / "x").chmod(0o600)
    assert desk.saved(desk.values(2), "x") == b"2\n"
    assert (desk.cwd / "x").stat().st_mode & 0o777 == 0o600
    desk.write("x", "1\n")
    with pytest.raises(UsageError, match="was edited"):
        desk.fuse([], output="x")
    assert desk.saved(desk.values(3), "x", force=True) == b"3\n"
    with pytest.raises(UsageError, match="both an input and the output"):
        desk.fuse([], output="x", inputs=("./x",))


@pytest.mark.parametrize(
    ("output", "gives", "cause"),
    [
        ("file", "values", "not written by pool"),
        ("file/x", "values", "is a file"),
        ("file", "files", "needs a folder"),
        (".", "stdout", "is a folder"),
        ("/dev/stdout", "stdout", "pipe or a device"),
    ],
)
def test_bad_outputs_are_refused_before_work(desk, output, gives, cause):
    desk.write("file")
    with pytest.raises(UsageError, match=cause):
        desk.fuse([], None, gives, output)


def test_a_write_that_fails_leaves_the_old_file_and_no_litter(desk, nightly):
    desk.write("in/a", "old")
    nightly()
    big = desk.write("big", b"x" * (9 << 20))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, before[1]))
    try:
        with pytest.raises(PoolError, match="Nothing incomplete was published"):
            nightly(lambda piece, data: {"small": data, "a.out": big}, cached=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert desk.listing("out") == {"a.out": b"OLD"}


@pytest.mark.parametrize("renamed", [False, True])
def test_a_crash_around_the_rename_does_not_disown_the_file(desk, monkeypatch, renamed):
    def crash(source, target, replace=os.replace):
        if renamed:
            replace(source, target)
        raise SystemExit

    desk.saved(desk.values(1), "x")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", crash)
        desk.saved(desk.values(2), "x")
    assert desk.saved(desk.values(3), "x") == b"3\n"


def test_skip_done_runs_only_what_is_new(desk, nightly):
    for name in ("same", "changed", "lost", "corrected"):
        desk.write(f"in/{name}")
    nightly()
    assert nightly(skip_done=True)[0] == []
    desk.write("in/changed", "longer")
    desk.write("in/new")
    desk.write("out/corrected.out", "fix")
    (desk.cwd / "out/lost.out").unlink()
    assert nightly(skip_done=True)[0] == ["changed", "lost", "new"]
    assert len(nightly(skip_done=True, recipe="other code")[0]) == 5


def test_skip_done_never_loses_a_skipped_inputs_result(desk, nightly):
    desk.write("in/a.png", "first")
    nightly()
    desk.write("in/a.gif", "second")
    with pytest.raises(PoolError, match=r"was made from .*a\.png"):
        nightly(skip_done=True)
    assert desk.listing("out") == {"a.out": b"FIRST"}
    desk.fuse(desk.piped(desk.split("in", mode="files")), None, "stdout", "all.txt")
    skip = already_done(desk.fusing(None, "stdout", "all.txt"), desk.published)
    assert desk.names("in", skip=skip) == ["a.gif", "a.png"]


def test_a_file_with_gaps_is_not_done(desk, nightly):
    desk.write("in/a", "1\n2\n")
    results = desk.files(desk.split("in", chunk=1), lambda p, data: {"a": data, "a.npy": data})
    fused = desk.fuse(results[:1], None, "files", "out", allow_partial=True)
    assert "rows would shift" in fused.notes[0] and "gaps" in fused.notes[1]
    assert desk.listing("out") == {"a": b"1\n"}
    assert nightly(skip_done=True)[0] == ["a"]


def test_an_original_that_equals_its_output_stays_the_users(desk, nightly):
    desk.write("in/a", "x")
    desk.write("out/a", "x")
    assert nightly(lambda piece, data: {"a": data})[1].notes == []
    assert "not written by pool" in nightly(lambda piece, data: {"a": b"new"})[1].notes[0]
    assert desk.listing("out") == {"a": b"x"}


def test_many_pieces_are_joined_from_disk(desk, monkeypatch):
    monkeypatch.setattr(tree, "PARKED_IN_MEMORY_BYTES", 100)
    desk.write("x.csv", "a,b\n" + "1,2\n" * 50)
    fragments = desk.split("x.csv", chunk=1)
    desk.fuse(desk.piped(fragments, bytes.upper), "tree", "stdout", "out")
    assert desk.listing("out") == {"x.csv": b"A,B\n" + b"1,2\n" * 50}
    desk.fuse(desk.piped(fragments, lambda data: b"2\n"), "tree", "stdout", "out")
    assert desk.listing("out") == {"x.csv": b"2\n" * 50}


def test_an_edit_that_keeps_a_large_files_size_and_time_is_noticed(desk):
    results = desk.stdouts(bytes(9 << 20))
    path = desk.fuse(results, gives="stdout", output="large").output
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"edit")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UsageError, match="was edited"):
        desk.fuse(results, gives="stdout", output="large")


def test_a_large_result_is_moved_unless_that_would_show(desk, nightly, tmp_path):
    desk.write("in/a")
    parts = {name: tmp_path / name for name in ("plain", "cached", "grouped")}
    for part in parts.values():
        part.write_bytes(b"x" * (9 << 20))
        part.chmod(0o600)
    nightly(lambda piece, data: {"plain": parts["plain"], "tiny": data})
    nightly(lambda piece, data: {"cached": parts["cached"]}, cached=True)
    out = desk.cwd / "out"
    assert parts["plain"].exists() == (sys.platform != "linux")
    assert parts["cached"].exists()
    assert (out / "plain").stat().st_mode == (out / "tiny").stat().st_mode
    assert {path.name: path.stat().st_nlink for path in out.iterdir()} == dict.fromkeys(
        ("plain", "tiny", "cached"), 1
    )
    if os.getuid() == 0:
        os.chown(out, 0, 4242)
        out.chmod(0o2775)
        nightly(lambda piece, data: {"grouped": parts["grouped"]})
        assert (out / "grouped").stat().st_gid == 4242


@pytest.mark.parametrize("step", ["pool.formats.lending.write_receipt", "pathlib.Path.unlink"])
def test_a_large_result_survives_a_crash_while_it_is_moved(desk, nightly, monkeypatch, step):
    desk.write("in/a")
    data = os.urandom(9 << 20)
    part = desk.write("part", data)

    def crash(path, *rest, **options):
        if path == part:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(step, crash)
        nightly(lambda piece, _: {"large": part})
    take_back(part)
    assert (part.read_bytes(), part.stat().st_nlink) == (data, 1)
