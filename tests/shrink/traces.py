"""Builds trace files. A run is a list of the user's texts, tool calls, lists of parallel calls, and `ANSWER`."""

import json
import random

from edgewise.evals.shrink import shrink

ANSWER = None


def line(case, steps, passed=True):
    messages = [{"role": "system", "content": "Help the user. " * 200}]
    for step in steps:
        if isinstance(step, str):
            messages.append({"role": "user", "content": step})
        elif step is ANSWER:
            messages.append({"role": "assistant", "content": "Here you are."})
        else:
            calls = step if isinstance(step, list) else [step]
            asked = [{"id": "c", "function": {"name": name, "arguments": json.dumps(args)}} for name, args, _ in calls]
            messages.append({"role": "assistant", "content": None, "tool_calls": asked})
            for *_, result in calls:
                text = result if isinstance(result, str) else json.dumps(result)
                messages.append({"role": "tool", "tool_call_id": "c", "content": text})
    return json.dumps({"case": str(case), "passed": passed, "messages": messages})


def write(path, make, count=40, seed=0):
    """`make(rng, number)` gives a run's steps, or its steps and whether it passed."""
    rng, lines = random.Random(seed), []
    for number in range(count):
        run = make(rng, number)
        lines.append(line(f"{seed}-{number}", *(run if isinstance(run, tuple) else (run,))))
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


async def shrunk(tmp_path, make, make_test=None, count=40, seed=0, **settings):
    train = write(tmp_path / "train.jsonl", make, count, seed)
    return await shrink(train, write(tmp_path / "test.jsonl", make_test or make, count, seed + 1000), **settings)


def library(rng, _):
    """A pipeline: a member, then each of their loans, then an answer."""
    member, loans = f"M-{rng.randrange(10**5, 10**6)}", [f"L{rng.randrange(10**6)}" for _ in range(rng.randint(1, 4))]
    return [
        f"I am {member}. What is due?",
        ("get_member", {"id": member}, {"loans": [{"ref": loan} for loan in loans]}),
        *(("get_loan", {"ref": loan}, {"due": rng.randrange(30)}) for loan in loans),
        ANSWER,
    ]


def desk(rng, number):
    """The same lookups, and then steps that nothing predicts."""
    free = [(rng.choice(["renew", "waive", "hold"]), {"n": rng.random()}, "ok") for _ in range(rng.randint(0, 3))]
    return [*library(rng, number)[:-1], *free, ANSWER]
