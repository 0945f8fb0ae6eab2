import gzip
import json
import math
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool.agent.values import TAG, encode, encode_each
from pool.errors import PoolError, UsageError
from pool.formats.deliver import decode, decode_plain, load_values
from pool.formats.model import Fragment, OutputFile, Result


@settings(derandomize=True, deadline=None)
@given(st.lists(st.recursive(st.sampled_from([TAG, 1, "a,\t", ",", None]), st.lists), max_size=5))
def test_items_encoded_together_equal_those_encoded_alone(items):
    assert encode_each(items, b"\n") == b"\n".join(map(encode, items))


def test_a_job_says_when_it_guards_a_formula(desk):
    assert desk.fuse(desk.values([{"a": "it's"}]), output="plain.csv").notes == []
    assert "as in '@ann." in desk.fuse(desk.values([{"a": "@ann"}]), output="x.csv").notes[0]


def test_a_column_that_turns_up_late_gets_a_cell_in_every_row(desk):
    rows = [{"a": n} for n in range(100_000)] + [{"b": "=1", "a": -1}]
    lines = desk.saved(desk.values(rows), "late.csv").splitlines()
    assert (len(lines), lines[:2], lines[-1]) == (100_002, [b"a,b", b"0,"], b"-1,'=1")
    desk.saved(desk.values(rows), "late.parquet")
    assert pq.read_table(desk.cwd / "late.parquet").to_pylist() == [{"b": None} | r for r in rows]


@pytest.mark.parametrize("dtype", ["?", "u1", ">i4", "u8", "f2", "f4"])
def test_arrays_travel_exactly(dtype):
    array = np.arange(12).astype(dtype).reshape(2, 3, 2).T
    back = decode(encode({"a": array}))["a"]
    assert back.dtype == array.dtype and np.array_equal(back, array)
    assert decode_plain(encode(array)) == array.tolist()


def test_other_values_travel():
    value = {np.int64(1): (np.float32(0.5), b"\xff\n", "\udcff\n", np.array(["é"]))}
    assert b"\n" not in encode(value)
    assert decode(encode(value)) == {"1": [0.5, b"\xff\n", "\udcff\n", ["é"]]}
    with pytest.raises(TypeError, match="type set"):
        encode([{1}])


def test_concat_gives_the_items_of_lists_and_never_adds(desk):
    results = desk.values([1, 2], [], {"accuracy": 0.9}, {"accuracy": 0.9}, ["a,b", [3]])
    assert desk.printed(results) == b'1\n2\n{"accuracy":0.9}\n{"accuracy":0.9}\n"a,b"\n[3]\n'


def test_bytes_are_written_raw(desk):
    results = desk.values(b"\xff", b"b\n")
    assert desk.printed(results) == desk.saved(results, "x.csv") == b"\xffb\n"
    assert load_values(desk.fuse(results).values, False) == [b"\xff", b"b\n"]


def test_arrays_give_rows_but_one_inputs_vector_is_an_item(desk):
    assert desk.printed(desk.values(np.eye(2, dtype=int), np.arange(2))) == b"[1,0]\n[0,1]\n0\n1\n"
    assert desk.printed(desk.values(np.arange(2), records=1)) == b"[0,1]\n"


def test_large_outputs_are_read_from_their_files(desk):
    big = desk.write("big", b"x" * 3_000_000)
    assert desk.printed(desk.stdouts(b"a", big, b"b"), gives="stdout") == b"a%sb" % big.read_bytes()


def test_only_the_repeated_header_is_dropped(desk):
    desk.write("x.csv", "a,b\n1,2\n3,4\n")
    fragments = desk.split("x.csv", chunk=1)
    assert desk.printed(desk.piped(fragments), gives="stdout") == b"a,b\n1,2\n3,4\n"
    upper = desk.piped(fragments, bytes.upper)
    assert desk.printed(upper, gives="stdout") == b"A,B\n1,2\nA,B\n3,4\n"
    assert desk.printed(upper, "csv", "stdout") == b"A,B\n1,2\n3,4\n"


def test_csv_fuser(desk):
    tables = desk.stdouts(b'"a\nb",c\n1,2', b"", b'\xef\xbb\xbf"a\nb","c"\r\n3,4\r\n')
    assert desk.printed(tables, "csv", "stdout") == b'"a\nb",c\n1,2\n3,4\r\n'
    rows = desk.values([{"a": 1, "b": 2}], {"b": 4, "a": 3}, "a,b\n5,6\n")
    assert desk.printed(rows, "csv") == b"a,b\n1,2\n3,4\n5,6\n"
    with pytest.raises(PoolError, match="range 1:2 gave the header 'a,c'"):
        desk.fuse(desk.stdouts(b"a,b\n", b"a,c\n"), "csv", "stdout")


def test_merge(desk):
    same = {"s": "x", "t": True, "z": None}
    results = desk.values({"n": 1, "d": {"l": [1]}, **same}, {"n": 1.5, "d": {"l": [2]}, **same})
    assert json.loads(desk.printed(results, "merge")) == {"n": 2.5, "d": {"l": [1, 2]}, **same}
    assert desk.printed(desk.stdouts(b" 3\n", b"4 5"), "merge", "stdout") == b"12\n"
    assert desk.printed([], "merge") == b"{}\n"


@pytest.mark.parametrize("mode", ["merge", "mean", "max"])
@pytest.mark.parametrize("pair", [("x", "y"), (True, 1), (1, True), (1, None), ([1], 1), (1, {})])
def test_conflicts_name_their_key(desk, mode, pair):
    with pytest.raises(PoolError, match=r"key 'a\.b' of range 2:4"):
        desk.fuse(desk.values(*({"a": {"b": value}} for value in pair)), mode)


def test_mean_is_weighted_by_records(desk):
    results = [
        Result(0, Fragment(0, 3), encode({"a": 1, "v": np.array([0, 4]), "m": "x"}), None, ()),
        Result(1, Fragment(3, 4), encode({"a": 5, "v": [4, 0], "b": 7}), None, ()),
        Result(2, Fragment(4, 4), encode({"a": float("nan")}), None, ()),
    ]
    assert json.loads(desk.printed(results, "mean")) == {"a": 2, "v": [1, 3], "m": "x", "b": 7}
    assert json.loads(desk.printed(results, "min")) == {"a": 1, "v": [0, 0], "m": "x", "b": 7}
    assert desk.printed(desk.values([1, 9], [2]), "max") == b"9\n"


def test_files_can_be_merged(desk):
    results = [Result(n, Fragment(n, n + 1), None, None, (OutputFile("c", b"2"),)) for n in (0, 1)]
    assert desk.printed(results, "merge", "files") == b"4\n"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("x.jsonl", b'{"a":"x,y"}\n{"a":1,"b":[true]}\n'),
        ("x.out", b'{"a":"x,y"}\n{"a":1,"b":[true]}\n'),
        ("x.json", b'[\n{"a":"x,y"},\n{"a":1,"b":[true]}\n]\n'),
        ("x.CSV", b'a,b\n"x,y",\n1,[true]\n'),
        ("x.tsv", b"a\tb\nx,y\t\n1\t[true]\n"),
    ],
)
def test_the_extension_chooses_the_format(desk, name, expected):
    results = desk.values({"a": "x,y"}, {"a": 1, "b": [True]})
    assert desk.saved(results, name) == expected
    assert gzip.decompress(desk.saved(results, name + ".gz")) == expected


def test_text_and_merged_outputs(desk):
    assert desk.saved(desk.values(["a", "é\n", 3]), "x.txt") == "a\né\n3\n".encode()
    counts = desk.values({"a": 1}, {"a": 1, "b": 1})
    assert desk.saved(counts, "x.csv", "merge") == b"key,value\na,2\nb,1\n"
    assert desk.saved(counts, "x.json", "merge") == b'{"a":2,"b":1}\n'
    assert desk.saved([], "none.json") == b"[]\n"


def test_text_never_becomes_a_formula(desk):
    cells = ["=1+1", "@x", "-2+3", " =A1", "-5", "+1.5e3", -7, "a\r=1"]
    saved = desk.saved(desk.values([{"=k": cell} for cell in cells]), "x.csv")
    assert saved == b"'=k\n'=1+1\n'@x\n'-2+3\n' =A1\n-5\n+1.5e3\n-7\n\"a\r=1\"\n"


def test_npy_output(desk):
    block = np.ones((2, 3), "f4")
    desk.fuse(desk.values(np.array([]), block, [], [block[0]], block), output="x.npy")
    saved = np.load(desk.cwd / "x.npy")
    assert (saved.shape, saved.dtype, saved.sum()) == ((5, 3), "f4", 15)
    desk.fuse(desk.values([1, 2], np.array([2.5, 3])), output="x.npy")
    for bad in (desk.values(block, block.T), desk.values({"a": 1}), desk.values([1, "a"])):
        with pytest.raises(PoolError, match="jsonl"):
            desk.fuse(bad, output="x.npy")
    assert np.load(desk.cwd / "x.npy").tolist() == [1, 2, 2.5, 3]
    with pytest.raises(UsageError, match="shift"):
        desk.fuse([], output="y.npy", allow_partial=True)


def test_parquet_output_takes_late_columns(desk, monkeypatch):
    monkeypatch.setattr("pool.formats.parquet.ROW_GROUP_BYTES", 1)
    rows = [{"n": 1, "s": None}, {"n": 1.5, "s": "x", "v": np.ones(2, "f4")}]
    desk.fuse(desk.values(rows), output="x.parquet")
    assert pq.read_table(desk.cwd / "x.parquet").to_pylist() == [
        {"n": 1, "s": None, "v": None},
        {"n": 1.5, "s": "x", "v": [1, 1]},
    ]
    with pytest.raises(PoolError, match="one type"):
        desk.fuse(desk.values([1, "a"]), output="x.parquet")


def test_bad_requests_are_refused_before_work(desk, monkeypatch):
    with pytest.raises(UsageError, match="Did you mean `merge`"):
        desk.fuse([], "marge")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match="pip install pyarrow"):
        desk.fuse([], output="x.parquet")


def test_grid_combinations_are_fused_apart(desk):
    grid = ({"lr": 0.1}, {"lr": "a/b"})
    groups = [desk.values({"n": 1}, {"n": 2}), desk.values({"n": 5})]
    assert load_values(desk.fuse(groups, "merge", grid=grid).values, False) == [
        {"params": {"lr": 0.1}, "result": {"n": 3}},
        {"params": {"lr": "a/b"}, "result": {"n": 5}},
    ]
    assert desk.saved(groups, "x.csv", grid=grid) == b"lr,n\n0.1,1\n0.1,2\na/b,5\n"
    printed = [desk.stdouts(b"a", b"b"), desk.stdouts(b"c")]
    lines = desk.printed(printed, gives="stdout", grid=grid).splitlines()
    assert [json.loads(line)["result"] for line in lines] == ["ab", "c"]
    desk.fuse(printed, "tree", "stdout", "out", grid=grid)
    assert desk.listing("out") == {"lr=0.1/0": b"a", "lr=0.1/1": b"b", "lr=a%2Fb/0": b"c"}


@pytest.fixture
def scripted(desk):
    def run(body, results, gives="values"):
        desk.write("op/helper.py", "TEN = 10")
        script = desk.write("op/fuse.py", f"from helper import TEN\ndef fuse(results):\n {body}")
        return desk.fuse(results, "fuse.py", gives, script=script, python=sys.executable)

    return run


def test_fuse_script_shapes(desk, scripted):
    fused = scripted("print('hi'); return {'n': sum(results) * TEN}", desk.values(1, 2))
    assert (load_values(fused.values, fused.single), fused.notes) == ({"n": 30}, ["fuse.py: hi"])
    fused = scripted("yield from (r.sum() for r in results)", desk.values(np.ones(2), np.ones(3)))
    assert load_values(fused.values, fused.single) == [2, 3]
    fused = scripted("return reversed(list(results))", desk.stdouts(b"a", b"\xff"), "stdout")
    assert fused.stream.read_bytes() == b"\xffa"


def test_fuse_script_cannot_damage_results(desk, scripted):
    kept = desk.write("kept", "1")
    results = [Result(0, Fragment(0, 1), None, None, (OutputFile("d/f", kept),))]
    fused = scripted("return [(r / 'd/f').write_text('22') for r in results]", results, "files")
    assert (load_values(fused.values, False), kept.read_text()) == ([2], "1")


def test_fuse_script_errors_show_its_traceback(desk, scripted):
    with pytest.raises(PoolError, match=r'(?s)fuse.py", line 3.*ZeroDivisionError') as error:
        scripted("1 / 0", desk.values(1))
    assert "script_host" not in str(error.value)


@pytest.mark.parametrize(("output", "mode"), [("t.csv.gz", None), ("t.tsv", None), (None, "csv")])
def test_every_table_that_guards_a_formula_says_so(desk, output, mode):
    assert desk.fuse(desk.values([{"a": "'=1"}]), mode, output=output).notes == []
    (note,) = desk.fuse(desk.values([{"a": "=SUM(1)"}]), mode, output=output).notes
    assert "'=SUM(1)" in note


@pytest.mark.parametrize(
    "odd", [math.nan, -math.inf, 10**30, -(2**63) - 1, 5e-324, -0.0, "\udcff", "\0\u2028"]
)
def test_many_values_are_read_as_exactly_as_few(desk, odd):
    values = [odd] * 20_000
    assert repr(load_values(desk.fuse(desk.values(values)).values, False)) == repr(values)


@pytest.mark.parametrize(
    "later",
    [
        {"n": 2, "x": 0.1 + 0.2, "s": "2020-01-01", "b": False},
        {"s": 'ü"\n\\', "n": None, "x": 3},
        {"n": 1.0, "x": math.inf},
        {"n": -(2**63), "x": math.nan, "new": [1]},
        {"s": b"bytes"},
        {},
        None,
    ],
)
def test_parquet_is_the_same_however_the_rows_are_batched(desk, monkeypatch, later):
    rows = [{"n": 1, "x": 0.5, "s": "a", "b": True}, later, later]
    whole = pq.read_table(desk.fuse(desk.values(rows), output="whole.parquet").output)
    monkeypatch.setattr("pool.formats.parquet.ROW_GROUP_BYTES", 1)
    batched = pq.read_table(desk.fuse(desk.values(rows), output="batched.parquet").output)
    assert batched.schema == whole.schema
    assert repr(batched.to_pylist()) == repr(whole.to_pylist())


@pytest.mark.parametrize("later", [{"n": "1"}, {"s": 1}, {"s": "\udcff"}, {"x": 2**53 + 1}])
def test_parquet_refuses_a_late_value_that_its_column_cannot_hold(desk, monkeypatch, later):
    monkeypatch.setattr("pool.formats.parquet.ROW_GROUP_BYTES", 1)
    with pytest.raises(PoolError, match="cannot be stored as Parquet"):
        desk.fuse(desk.values([{"n": 1, "x": 0.5, "s": "a"}, later]), output="x.parquet")
