import random
from itertools import combinations

import pytest

import edgewise as ew
from edgewise.check import Edge, Graph, Node, check_flow
from edgewise.server.ui.graph.layout import HEIGHT, draw
from edgewise.server.ui.graph.route import route
from edgewise.server.ui.timeline import Timeline
from edgewise.testing import ScriptedModel, call
from tests.ui import shop


@ew.flow
async def either(long: bool) -> str:
    if long:
        return await ew.ask("At length.")
    return await ew.ask("In brief.")


def parts(flow, run):
    """The titles of the nodes and edges that the run took, those that it may have, and its stray steps."""
    graph = check_flow(flow).graph
    found = route(graph, Timeline(run))
    titles = {node.id: node.title for node in graph.nodes} | {edge: f"-{edge.title}" for edge in graph.edges}
    taken, possible = ({titles[part] for part in some} - {"-"} for some in (found.taken, found.possible - found.taken))
    return taken, possible, found.strays


@pytest.mark.parametrize("kind", ["explain", "apologise"])
async def test_the_models_answer_tells_like_arms_apart(kind):
    run = await shop.ticket.run(kind, "A")
    assert parts(shop.ticket, run) == ({"ticket", "ask", f"-{kind}", "end"}, set(), 0)


async def test_a_path_stops_where_the_run_waits_and_then_goes_on():
    script = ["change", [call("lookup", order="A"), call("lookup", order="B")], call("refund", order="A"), "Done."]
    run = await shop.ticket.using(model=ScriptedModel(script)).run("change", "A")
    so_far = {"ticket", "ask", "-change", "clerk", "lookup", "approval"}
    assert parts(shop.ticket, run) == (so_far, set(), 0)
    assert parts(shop.ticket, await ew.answer(run.id, True)) == (so_far | {"refund", "-answer", "end"}, set(), 0)


async def test_a_refused_call_is_not_on_the_path():
    run = await ew.answer((await shop.ticket.run("change", "A")).id, False)
    assert parts(shop.ticket, run) == ({"ticket", "ask", "-change", "clerk", "approval", "-answer", "end"}, set(), 0)


async def test_what_the_journal_cannot_tell_is_not_guessed():
    run = await either.using(model=ScriptedModel(["ok"])).run(True)
    assert parts(either, run) == ({"either", "long", "end"}, {"ask", "-yes", "-no"}, 0)
    assert parts(shop.pay, run)[2] == 1


async def test_the_page_has_the_label_the_bill_and_both_kinds_of_edge(http):
    run = await shop.ticket.run("explain", "A")
    page, report = (await http.get(f"/ui/flows/ticket?run={run.id}")).text, check_flow(shop.ticket)
    assert '"status label agent"' in page and "<dd>$0.50</dd>" in page
    assert f"<dd>{report.function.max_calls}</dd>" in page
    assert page.count('"wire by-model') == sum(edge.owner == "model" for edge in report.graph.edges)
    assert page.count('"wire by-model taken') == 1 and '"wire by-code taken' in page


@pytest.mark.parametrize("seed", range(20))
def test_no_boxes_overlap_and_no_edge_is_lost(seed):
    dice = random.Random(seed)
    nodes = [Node(f"n{n}", "step", "x" * dice.randint(1, 60), "f.py", n) for n in range(dice.randint(1, 40))]
    edges = {Edge(dice.choice(nodes).id, dice.choice(nodes).id, "code", dice.choice(["", "done"])) for _ in range(50)}
    drawing = draw(Graph(nodes, sorted(edges, key=repr)))
    assert {edge for wire in drawing.wires for edge in (wire.edge, wire.back) if edge} == edges
    for one, other in combinations(drawing.boxes, 2):
        assert abs(one.y - other.y) > HEIGHT or abs(one.x - other.x) > (one.width + other.width) / 2
    assert all(box.width / 2 <= box.x <= drawing.width - box.width / 2 for box in drawing.boxes)
