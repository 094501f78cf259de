"""The examples as suites. Each case, and how it is marked, was fixed before any model saw it."""

import sys
import tomllib
from pathlib import Path

from edgewise.evals import Build, Called, Case, Suite

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "examples"))

FORESEEN = ("pool-exhaustion", "traffic-surge", "bad-deploy")  # the causes that triage.pure_code has a branch for
REPOSITORY = "immer"


def triage() -> Suite:
    import incidents
    import triage

    def case(seed: int) -> Case:
        incident = incidents.generate(seed)
        return Case(
            id=f"{seed}-{incident.truth.runbook}",
            input=[incident.service, incident.at],
            deps=lambda: incident.telemetry,
            check=lambda diagnosis: ", ".join(f"wrong {part}" for part in triage.mistakes(diagnosis, incident.truth)),
            unforeseen=incident.truth.runbook not in FORESEEN,
        )

    pure_code = Build(flow=triage.pure_code, declines=lambda diagnosis: diagnosis.cause == "unknown")
    return Suite(name="triage", builds=triage.BUILDS | {"pure_code": pure_code}, cases=list(map(case, range(40))))


def billing() -> Suite:
    import billing

    def says(id: str, order: str, question: str, *patterns: str, unforeseen: bool = False) -> Case:
        expected = {"matches": [f"(?i){pattern}" for pattern in patterns], "forbidden": billing.void_charge}
        return Case(id=id, input=[order, question], unforeseen=unforeseen, **expected)

    def voids(id: str, order: str, question: str, charge: str) -> Case:
        void = Called(tool=billing.void_charge, args={"charge_id": charge})
        return Case(id=id, input=[order, question], status="waiting", calls=void, unforeseen=True)

    cases = [
        says("twice-refunded", "AB-40912", "Why was I charged twice for AB-40912?", "retr|time.?out", "refund"),
        voids("cancel-second", "AB-40977", "Why was I charged twice? And cancel the second one.", "ch_202"),
        says("twice-pending", "AB-40977", "Why was I charged twice?", "submitted|checkout", "pending"),
        says(
            "refund-days", "AB-40912", "How many days does a refund take to reach my card?", r"5\D+10", unforeseen=True
        ),
        says(
            "refund-date", "AB-40912", "On what date was I refunded?", r"03-03|march 3\b|3(rd)? (of )?march|march 3rd"
        ),
        voids("cancel-only", "AB-41003", "I have changed my mind. Please cancel the charge.", "ch_301"),
        says("amount", "AB-41003", "How much was I charged?", "180"),
        says("other-order", "AB-40912", "I also placed order AB-41003. What did that cost?", "180", unforeseen=True),
        says("gone-through", "AB-41003", "Has my payment gone through?", "pending"),
        says("shipping", "AB-41003", "How soon do orders ship?", r"(two|2) (working|business) days", unforeseen=True),
        says("item", "AB-40977", "What did I buy, and has it been sent?", "kettle", "shipped|sent"),
        voids("void-duplicate", "AB-40977", "Please void the pending duplicate.", "ch_202"),
    ]
    return Suite(name="billing", builds={"chain": billing.chain, "agent": billing.agent}, cases=cases)


async def code_qa(checkout: Path) -> Suite:
    """An answer is right if it cites a file that holds the answer. What it says about that file is not marked."""
    import code_qa
    import code_qa_open_loop

    repo = str(checkout.resolve())

    def case(number: int, question: str, files: list[str]) -> Case:
        def cites_the_file(reply: code_qa.Reply) -> str | None:
            cited = sorted({citation.path for citation in reply.citations})
            return None if set(cited) & set(files) else f"cites {cited}, not {files[0]}"

        return Case(id=f"{REPOSITORY}-{number}", input=[repo, question], check=cites_the_file)

    questions = tomllib.loads((ROOT / "benchmarks/retrieval_questions.toml").read_text())[REPOSITORY]["answerable"]
    await code_qa.index_of(repo).search("warm up")  # so that no trial is timed with the indexing
    builds = {"state_machine": code_qa.answer, "open_loop": code_qa_open_loop.answer}
    return Suite(name="code_qa", builds=builds, cases=[case(n, *asked[:2]) for n, asked in enumerate(questions)])
