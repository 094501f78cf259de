"""What is learned, and what is counted."""

import ast
import json
import re

import pytest

import edgewise as ew
from edgewise.evals.shrink import shrink
from edgewise.evals.shrink.effects import infer
from edgewise.evals.shrink.runs import Run, Step
from edgewise.prefetch import Call
from tests.shrink.traces import ANSWER, desk, library, line, shrunk, write


def code(rng):
    return f"K{rng.randrange(10**5, 10**6)}"


def opened(rng, result, *reads):
    """A run that starts with one lookup from the user's text."""
    id = code(rng)
    return [f"About {id}, please.", ("get_root", {"id": id}, result), *reads, ANSWER]


def leaf(**args):
    return "get_leaf", args, {"size": 1}


def keyed(rng, _):
    ids = [code(rng) for _ in range(rng.randint(1, 3))]
    return opened(rng, {"parts": {id: rng.random() for id in ids}}, *(leaf(id=id) for id in ids))


def nested(rng, _):
    groups = [[{"a": code(rng), "b": rng.randrange(10**6)} for _ in range(2)] for _ in range(rng.randint(1, 2))]
    reads = [leaf(a=row["a"], b=row["b"], verbose=True) for group in groups for row in group]
    return opened(rng, {"data": [{"rows": group} for group in groups]}, *reads)


def bare(rng, _):
    number = rng.randrange(10**6)
    return opened(rng, str(number), leaf(id=number))


def retyped(rng, _):
    number = rng.randrange(10**6)
    return opened(rng, {"owner": {"id": number}}, leaf(id=str(number)))


def prose(rng, _):
    ids = [f"ab-{rng.randrange(100, 999)}" for _ in range(rng.randint(1, 3))]
    return opened(rng, f"Found {len(ids)}: {', '.join(ids)}.", *(leaf(id=id) for id in ids))


def batched(rng, _):
    ids = [code(rng) for _ in range(rng.randint(1, 4))]
    return opened(rng, [{"id": id} for id in ids], leaf(ids=ids))


def parallel(rng, _):
    ids = [code(rng) for _ in range(3)]
    return opened(rng, ids, [*(leaf(id=id) for id in ids), ("list_terms", {}, ["net"])])


def filtered(rng, _):
    rows = [{"id": code(rng), "state": rng.choice(["open", "shut", "lost"])} for _ in range(5)]
    return opened(rng, rows, *(leaf(id=row["id"]) for row in rows if row["state"] == "open"))


def first_only(rng, _):
    ids = [code(rng) for _ in range(5)]
    return opened(rng, {"hits": ids}, leaf(id=ids[0]))


def branched(rng, _):
    ids, id = [code(rng) for _ in range(rng.choice([1, 1, 2]))], code(rng)
    return opened(rng, {"next": id, "parts": ids}, *[leaf(id=id)] * (len(ids) > 1))


def paged(rng, _):
    cursors = [code(rng) for _ in range(rng.randint(1, 3))]
    pages = [("get_page", {"cursor": a}, {"next": b}) for a, b in zip(cursors, [*cursors[1:], None], strict=True)]
    return opened(rng, {"next": cursors[0]}, *pages)


def named(rng, _):
    first, last = ("".join(rng.choices("abcdefg", k=rng.randint(3, 7))).title() for _ in range(2))
    born = f"19{rng.randrange(10, 99)}-0{rng.randrange(1, 9)}-12"
    read = "find_person", {"given": first, "family": last, "born": born}, {"ward": 3}
    return ["hello", ANSWER, f"it is for {first} {last}, born {born}", read, ANSWER]


def labelled(rng, _):
    name = "".join(rng.choices("abcdefg", k=rng.randint(4, 9)))
    return [f"the service {name} is slow today", ("get_metrics", {"service": name}, {"p99": 3}), ANSWER]


def quoted(rng, _):
    question = f"Why is {' '.join(code(rng) for _ in range(5))} so?"
    return [question, ("search", {"query": question}, ["because"]), ANSWER]


def repeated(rng, number):
    return [step for _ in range(8) for step in library(rng, number)]


SHAPES = [library, keyed, nested, bare, retyped, prose, batched, parallel, filtered, first_only, branched, paged]


@pytest.mark.parametrize("make", [*SHAPES, named, labelled, quoted, repeated])
async def test_every_lookup_turn_is_saved_with_no_extra_read(tmp_path, make):
    report = await shrunk(tmp_path, make)
    runs = [json.loads(text) for text in (tmp_path / "test.jsonl").read_text().splitlines()]
    lookups = sum("tool_calls" in message for run in runs for message in run["messages"])
    assert (report.model_calls_saved, report.extra_reads) == (lookups, 0), report.code


async def test_the_count_is_of_the_held_out_runs(tmp_path):
    def other(rng, _):
        return ["I am M-123456.", ("get_member", {"id": "M-9999"}, {"loans": []}), ANSWER]

    report = await shrunk(tmp_path, library, other)
    assert (report.model_calls, report.model_calls_saved, report.extra_reads) == (80, 0, 40)
    assert report.follow_on_reads >= 40
    assert report.extra_tokens > 0
    assert report.verdict == "keep the agent"


async def test_the_count_comes_from_the_code(tmp_path):
    report = await shrunk(tmp_path, library)
    edited = await shrunk(tmp_path, library, code=report.code.replace('"ref": at(item, "ref")', '"ref": "L0"'))
    assert (edited.model_calls_saved, edited.extra_reads) == (40, 40)
    assert report.model_calls_saved > 80


ROOT = 'def prefetch(seen):\n    yield "get_root", {"id": 1}\n'
READ, WRITE = ("get_root", {"id": 1}, "old"), ("change", {}, "ok")


@pytest.mark.parametrize(
    ("steps", "saved", "extra", "stale"),
    [
        ([READ], 1, 0, 0),
        ([READ, READ], 1, 0, 0),  # the agent had it, and still asked again
        ([[READ, ("get_root", {"id": 2}, "")]], 0, 0, 0),
        ([[READ, WRITE]], 0, 0, 0),
        ([("get_root", {"id": "1"}, "old")], 0, 1, 0),
        ([("get_root", {"id": 1, "all": True}, "old")], 0, 1, 0),
        ([WRITE, ("get_root", {"id": 1}, "new")], 0, 1, 1),
        ([WRITE, READ], 1, 0, 0),  # another run shows that it gave the same before any write
    ],
)
async def test_a_turn_is_saved_only_if_code_had_made_all_of_its_calls(tmp_path, steps, saved, extra, stale):
    (tmp_path / "a").write_text(line("a", ["Hi", READ, ANSWER]))
    (tmp_path / "b").write_text(line("b", ["Hi", *steps, ANSWER]))
    report = await shrink(tmp_path / "a", tmp_path / "b", code=ROOT)
    assert (report.model_calls_saved, report.extra_reads, report.stale_reads) == (saved, extra, stale)


async def test_reading_wildly_is_not_proposed(tmp_path):
    def one_of_many(rng, _):
        ids = [code(rng) for _ in range(8)]
        return opened(rng, ids, leaf(id=rng.choice(ids)))

    assert "get_leaf" not in (await shrunk(tmp_path, one_of_many)).code
    assert "get_leaf" in (await shrunk(tmp_path, one_of_many, reads_per_turn=20)).code


async def test_a_huge_result_is_not_read_on_a_guess(tmp_path):
    def sometimes(size):
        return lambda rng, _: opened(rng, {}, *[("get_log", {}, "x " * size)] * (rng.random() < 0.6))

    assert "get_log" in (await shrunk(tmp_path, sometimes(10), count=80)).code
    assert "get_log" not in (await shrunk(tmp_path, sometimes(50_000), count=80)).code


async def test_a_write_is_never_moved_until_the_user_says_that_it_reads(tmp_path):
    def make(rng, _):
        id = code(rng)
        return opened(rng, {"id": id}, ("stamp", {"id": id}, "ok"))

    report = await shrunk(tmp_path, make)
    assert "stamp" not in report.code
    assert "calls of stamp, but they may be writes" in report.notes[0]
    assert '"stamp"' in (await shrunk(tmp_path, make, reads=["stamp"])).code
    assert (await shrunk(tmp_path, make, writes=["get_root"])).code is None
    with pytest.raises(ew.UsageError, match="No run calls stomp"):
        await shrunk(tmp_path, make, reads=["stomp"])
    with pytest.raises(ew.UsageError, match="not known to be a read"):
        await shrunk(tmp_path, make, code='def prefetch(seen):\n    yield "stamp", {}')


def reads_among(*calls):
    effects = infer([Run("", None, [Step(None, calls, 0)])], {}, (), ())
    return [name for name, effect in effects.items() if effect.read]


def test_only_a_name_that_says_so_is_a_read():
    reads = ["check_stock", "crm.users.list", "getOrder", "github_search_issues", "mcp__db__list_rows", "user_get"]
    writes = ["get_or_create", "fetch_next_job", "check_in", "mark_read", "mailing_list_join", "budget", "pay", "f3"]
    assert reads_among(*(Call(name, {}, "3 left") for name in reads + writes)) == reads
    assert reads_among(Call("get_ticket", {}, "1"), Call("get_ticket", {}, "2")) == []


@pytest.mark.parametrize(
    "text", ['"); PLANTED("', "'''\nPLANTED()\n'''", '\\"\r\nPLANTED #', "{PLANTED}\u2028\0", "PLANTED"]
)
async def test_text_from_a_trace_stays_data(tmp_path, text):
    def make(rng, _):
        id, said = code(rng), f"a{text[:3]}{rng.randrange(100, 999)}"
        return [
            f"Try {said}",
            (f"get_{text}", {text: said}, {text: [{text: id}]}),
            (f"get_more{text}", {text: id, "mode": "PLANTED"}, {}),
            ANSWER,
        ]

    report = await shrunk(tmp_path, make)
    assert report.model_calls_saved >= 40
    tree = ast.parse(report.code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.value = 0
    assert "PLANTED" not in ast.unparse(tree)
    assert not any("PLANTED" in row for row in report.code.split("\n") if row.strip().startswith("#"))


async def test_the_result_is_the_same_each_time_and_holds_no_recorded_value(tmp_path):
    path = write(tmp_path / "runs.jsonl", desk)
    first = await shrink(path)
    path.write_text("\n".join(reversed(path.read_text().splitlines())))
    assert (await shrink(path)).code == first.code
    assert not re.search(r"M-\d|L\d", first.code)
