import json

import pytest

from pool.cli.batch import checked_batch
from pool.config.workspace import Workspace
from pool.errors import UsageError
from tests.harness import wait_until

NIGHTLY = """
[defaults]
retries = 0

[[job]]
name = "count"
after = "make"
operator = "wordcount"
input = "made.txt"
output = "counts.json"
no-cache = true

[[job]]
name = "make"
command = ["echo", "word"]
range = "0:3"
output = "made.txt"
"""


def test_jobs_run_in_order_from_the_files_folder(cli):
    cli.write("night/batch.toml", NIGHTLY)
    ran = cli.run("batch", "night/batch.toml", "--quiet")
    assert (ran.stdout, ran.stderr) == ("", "")
    assert json.loads((cli.cwd / "night/counts.json").read_text()) == {"word": 3}


def test_a_failure_skips_only_what_comes_after_it(cli):
    other = '[[job]]\ncommand = ["true"]\n'
    cli.write("bad/b.toml", NIGHTLY.replace('"echo"', '"ls"') + other)
    ran = cli.run("batch", "bad/b.toml", "--json", status=1)
    states = {job["name"]: job["state"] for job in json.loads(ran.stdout)["jobs"]}
    assert states == {"count": "skipped", "make": "failed", "b-3": "done"}
    assert "word" in ran.stderr


def test_an_overlapping_batch_exits_75_and_an_interrupt_cancels(cli):
    cli.write("slow.toml", '[[job]]\nname = "slow"\ncommand = ["sleep", "600"]')
    first = cli.start("batch", "slow.toml")
    assert "started" in first.stderr.readline()
    cli.run("batch", "slow.toml", status=75)
    first.terminate()
    assert first.wait() == 130
    wait_until(lambda: cli.client().job("last").state == "cancelled")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('range = "0:3"', 'after = ["count"]', "waits for itself: count after make after count"),
        ('after = "make"', 'after = "mkae"', "line 7: .*Did you mean `make`"),
        ("input =", "inptu =", "line 9: .*Did you mean `input`"),
        ('name = "make"', 'name = "count"', "line 13: two jobs are named"),
        ('"wordcount"', '"wordcont"', "line 5: job `count`: .*`wordcount`"),
        ('range = "0:3"', 'env = ["NOT_SET_ANYWHERE"]', "not set"),
        ('operator = "wordcount"', "", "either `operator` or `command`"),
        (NIGHTLY, "", "lists no jobs"),
    ],
)
def test_a_mistake_is_found_before_any_job_starts(tmp_path, old, new, message):
    (tmp_path / "b.toml").write_text(NIGHTLY.replace(old, new))
    with pytest.raises(UsageError, match=message):
        checked_batch(tmp_path / "b.toml", Workspace(tmp_path))


def test_a_word_in_a_command_list_may_hold_spaces(cli):
    cli.write("my tools/greet", "#!/bin/sh\necho hello\n").chmod(0o755)
    program = cli.cwd / "my tools/greet"
    cli.write("batch.toml", f'[[job]]\ncommand = ["{program}"]\noutput = "said.txt"\n')
    cli.run("batch", "batch.toml", "--quiet")
    assert (cli.cwd / "said.txt").read_text() == "hello\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('split = "record"', "no split `record`"),
        ('fuse = "sum"', "no fuser `sum`"),
        ('gpus = "yes"', "not a number of GPUs"),
        ('on = "local, nope"', "--on nope"),
        ("chunk = 0", "--chunk takes"),
        ("memory = 8", "8 means bytes"),
        ("env = 5.5", "should be a list"),
    ],
)
def test_a_later_jobs_bad_option_is_found_at_once(cli, line, words):
    first = '[[job]]\nname = "a"\ncommand = ["true"]\n'
    cli.write("late.toml", f'{first}[[job]]\nafter = "a"\ncommand = ["true"]\n{line}\n')
    said = cli.run("batch", "late.toml", "--dry-run", status=2).stderr
    assert "late.toml, line " in said
    assert words in said


def test_a_number_among_a_commands_words_stays_as_typed(cli):
    cli.write("b.toml", '[[job]]\ncommand = ["echo", 3.10, 1e3, 0.5]\noutput = "echoed.txt"\n')
    cli.run("batch", "b.toml")
    assert (cli.cwd / "echoed.txt").read_text() == "3.10 1e3 0.5\n"
