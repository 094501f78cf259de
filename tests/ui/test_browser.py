"""The pages in Chromium."""

import asyncio
import re

import pytest
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route

import edgewise as ew
from edgewise.runtime.control import resume_when_free
from edgewise.server import App
from edgewise.testing import FunctionModel, ScriptedModel, call
from tests.postgres import require_program
from tests.server.support import TOKENS
from tests.ui import shop

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
MARKUP = '</textarea>"><img src=x onerror="window.owned=1"><script>window.owned=1</script><b>{{ 7 * 7 }}'

expect.set_options(timeout=45_000)


@pytest.fixture
async def browser():
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=require_program("chromium", "chromium"), args=QUIET)


@pytest.fixture
async def site(serve):
    return f"{(await serve(App(shop.FLOWS, drain=0.2))).base_url}/ui/"


@pytest.fixture
async def page(browser, site):
    """Fails the test if a script throws, the content policy is broken, or anything is fetched from elsewhere."""
    page, faults = await browser.new_page(base_url=site), []
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    page.on("request", lambda request: request.url.startswith(site) or faults.append(request.url))
    yield page
    await page.close()
    assert faults == []


async def test_a_review_is_answered_and_the_viewer_resumes_the_run(browser, http):
    run = await shop.moderate.run("Is this post all right?")
    page = await browser.new_page()
    await page.goto(str(http.base_url))
    await page.get_by_role("link", name="Inbox 1").click()
    await expect(page.get_by_role("article")).to_contain_text("Is this post all right?")
    await page.get_by_label("Reply").fill("Yes.\nThank you.")
    await page.get_by_label("sorry").check()
    await page.get_by_label("Credit").fill("51")
    await page.get_by_role("button", name="Send answer").click()
    await expect(page.get_by_role("alert")).to_contain_text("51 is greater than the maximum of 50")
    await expect(page.get_by_label("Reply")).to_have_value("Yes.\nThank you.")

    await page.get_by_label("Credit").fill("5")
    await page.get_by_role("button", name="Send answer").click()
    await page.get_by_role("link", name="Follow the run").click()
    await expect(page.locator("h1 .status")).to_have_text("done")
    assert (await ew.get_run(run.id)).output == {"reply": "Yes.\nThank you.", "tone": "sorry", "credit": 5}


async def test_a_run_appears_and_moves_live_without_disturbing_the_reader(page):
    gate = asyncio.Queue()

    async def respond(request):
        return await gate.get()

    await page.goto("")
    await expect(page.get_by_text("No runs yet")).to_be_visible()
    agent = ew.Agent(name="slow", tools=[shop.lookup, shop.refund], model=FunctionModel(respond))
    task = asyncio.create_task(agent.run("Take your time."))
    await expect(page.locator("tbody .status")).to_have_text("running")
    await page.locator("tbody").get_by_role("link", name="slow").click()
    await page.locator(".step.model.running").click()
    await page.get_by_text("2 tools offered").click()

    gate.put_nowait(call(shop.lookup, order="A-1"))
    await expect(page.locator(".step.tool")).to_contain_text("order: A-1")
    await expect(page.locator("#panel .assistant")).to_contain_text("A-1")
    await expect(page.locator(".step[aria-current]")).to_contain_text("→ lookup")

    await page.locator(".step.tool").focus()
    gate.put_nowait(call(shop.refund, order="A-1"))
    await expect(page.locator("#badge")).to_have_text("1")
    await expect(page.locator(".step.tool")).to_be_focused()
    await expect(page.get_by_text("Pay an order back.").last).to_be_visible()  # the details are still open

    await page.get_by_label("Reason").fill("half typed")
    gate.put_nowait("All done.")
    await ew.answer((await task).id, True)
    await expect(page.locator("h1 .status")).to_have_text("done")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)


async def test_the_open_question_stays_put_while_the_queue_changes(page):
    await page.goto("inbox")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    first = await shop.moderate.run("first post")
    await page.get_by_label("Reply").fill("half typed")
    await shop.moderate.run("second post")
    await ew.answer(first.id, {"reply": "by someone else"})
    await expect(page.locator("#queue")).to_have_text(re.compile(r"^(?!.*first post).*second post", re.DOTALL))
    await expect(page.get_by_role("article")).to_contain_text("first post")
    await expect(page.get_by_label("Reply")).to_have_value("half typed")
    await page.get_by_role("button", name="Send answer").click()
    await expect(page.get_by_role("alert")).to_contain_text("no longer open")
    assert len(await ew.waiting()) == 1


async def test_markup_in_a_prompt_a_result_and_an_answer_stays_text(page):
    async def stays_text(place):
        await expect(place.first).to_contain_text(MARKUP)
        assert await page.evaluate("[window.owned, document.querySelector('main img, main script')]") == [None, None]

    model = ScriptedModel([call(shop.lookup, order=MARKUP), MARKUP], name=MARKUP)
    agent = ew.Agent(name=MARKUP, instructions=MARKUP, tools=[shop.lookup], model=model)
    await agent.using(id=f"a/{MARKUP}?#", principal=MARKUP)(MARKUP)
    await page.goto("")
    await stays_text(page.locator("tbody .input"))
    await page.locator("tbody a").click()
    await stays_text(page.locator("#panel .message.user"))
    await page.locator(".step.tool").click()
    await stays_text(page.locator("#panel h3:text('Result') + .box"))
    await page.locator(".step.model").last.click()
    await stays_text(page.locator("#panel .message.tool"))
    await stays_text(page.locator("#panel h3:text('Reply') + .message"))

    run = await shop.moderate.run(MARKUP)
    await page.goto(f"runs/{run.id}")
    await stays_text(page.get_by_role("article"))
    await page.get_by_label("Reply").fill(f"{MARKUP} idiot")
    await page.get_by_role("button", name="Send answer").click()
    await expect(page.get_by_role("alert")).to_contain_text("be polite")  # the type's own validator, on resume
    await expect(page.get_by_label("Reply")).to_have_value(f"{MARKUP} idiot")
    await page.get_by_label("Reply").fill(MARKUP)
    await page.get_by_role("button", name="Send answer").click()
    await stays_text(page.locator("#panel h3:text('Output') + .box"))


async def test_the_keyboard_walks_the_timeline_and_approves(page):
    run = await shop.ticket.run("change", "A-7")
    await page.goto(f"runs/{run.id}")
    await page.keyboard.press("j")
    await expect(page.locator("#panel h2")).to_have_text("test:function")
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("ArrowLeft")
    await expect(page.locator(".step.question")).to_be_hidden()
    await page.keyboard.press("ArrowRight")
    await page.keyboard.press("End")
    await expect(page.locator("#panel h2")).to_have_text("approval")

    await page.goto("inbox")
    approve = page.get_by_role("button", name="Approve")
    for _ in range(12):
        if await approve.evaluate("button => button === document.activeElement"):
            break
        await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="Follow the run").press("Enter")
    await expect(page.locator("#panel")).to_contain_text("refunded A-7")


async def test_an_unknown_write_is_settled_with_no_script(browser, site):
    run = await shop.pay.run(500)
    page = await browser.new_page(java_script_enabled=False)
    await page.goto(f"{site}inbox")
    await expect(page.get_by_role("article")).to_contain_text("the bank hung up")
    await page.get_by_label("It took effect").check()
    await page.get_by_label("What it returned").fill("499")
    await page.get_by_role("button", name="Settle").click()
    await expect(page.get_by_role("status").last).to_contain_text("Your answer is recorded")
    assert (await resume_when_free(shop.pay, run.id)).output == 499


async def test_every_page_fits_a_phone_in_light_and_dark(page):
    run = await shop.ticket.using(id="x" * 200).run("change", "W" * 400)
    await page.set_viewport_size({"width": 360, "height": 740})
    for path in ("", f"runs/{run.id}", f"runs/{run.id}?step=2", "inbox", f"flows/ticket?run={run.id}"):
        assert (await page.goto(path)).ok
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
    for scheme, light in (("light", True), ("dark", False)):
        await page.emulate_media(color_scheme=scheme)
        colour = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", colour)[0]) > 128) is light


async def test_a_form_on_another_site_cannot_answer_for_a_signed_in_reviewer(browser, serve):
    site = (await serve(shop.FLOWS, auth=TOKENS)).base_url
    await shop.ticket.using(id="r", principal="ana").run("change", "A-7")
    page = await browser.new_page(http_credentials={"username": "rita", "password": "rita-0123456789abcdef"})
    await page.goto(f"{site}/ui/inbox")
    form = await page.locator("form").evaluate("form => form.outerHTML.replace('action=\"', 'action=\"' + origin)")
    other = await serve(Starlette(routes=[Route("/", HTMLResponse(form))]))
    await page.goto(str(other.base_url))
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator("body")).to_contain_text("may not call this server")
    assert len(await ew.waiting()) == 1

    await page.goto(f"{site}/ui/runs/r")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".step.question .tag")).to_have_text("approved")
    assert [step.by for step in (await ew.get_run("r")).trace if step.kind == "question"] == ["rita"]
