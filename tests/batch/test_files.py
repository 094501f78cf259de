import csv
import datetime
import json
import zipfile

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font

import edgewise as ew
from tests.batch.kit import asked, category_of, counts, echo, job, model, read_csv, tickets, write_csv

CLEAN = (
    'id,text\n007,"My card, the café one, is lost"\n7,"Where is my refund?\nIt was €20; I said ""now"""\n8,Hi there\n'
)
SEMICOLONS = (
    'id;text\n007;My card, the café one, is lost\n7;"Where is my refund?\nIt was €20; I said ""now"""\n8;Hi there\n'
)
TEXTS = ["My card, the café one, is lost", 'Where is my refund?\nIt was €20; I said "now"', "Hi there"]
SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "semicolons": SEMICOLONS.encode(),
    "excel's hint": f"sep=;\n{SEMICOLONS}".encode(),
    "unicode text": SEMICOLONS.replace(";", "\t").replace("20\t", "20;").encode("utf-16"),
    "title": f"Tickets, as of Monday\n\n{CLEAN}".encode(),
    "title and semicolons": f"Tickets, as of Monday;\n;\n{SEMICOLONS}".encode("cp1252"),
    "blank rows": CLEAN.replace("\n8", "\n\n,\n8").encode() + b"\n,\n",
    "header again": CLEAN.replace("\n8", "\nid,text\n8").encode(),
    "spaces after commas": CLEAN.replace(",text", ", text").replace(',"', ', "').replace("8,", "8, ").encode(),
    "header case": CLEAN.replace("id,text", " ID , Text ").encode(),
}


@pytest.mark.parametrize("form", SAVED)
async def test_a_file_as_people_save_it_gives_what_a_clean_one_does(tmp_path, form):
    (source := tmp_path / "in.csv").write_bytes(SAVED[form])
    seen = model()
    await job(source, seen, out=tmp_path / "out.csv").run()
    header, *rows = read_csv(tmp_path / "out.csv")
    assert [name.lower() for name in header] == ["id", "text", "category"]
    assert rows == [["007", TEXTS[0], "card"], ["7", TEXTS[1], "refund"], ["8", TEXTS[2], "other"]]
    assert sorted(asked(seen)) == sorted(TEXTS)
    assert source.read_bytes() == SAVED[form]


@pytest.mark.parametrize("start", ["x", "x\0"])
async def test_an_accent_far_down_an_ascii_file_is_read_right(tmp_path, start):
    source = write_csv(tmp_path / "in.csv", [(n, start + "x" * 30_000) for n in range(10)] + [("last", "café")])
    await job(source, flow=echo).run()
    assert read_csv(source)[-1] == ["last", "café", "café"]


async def test_a_nul_in_a_cell_is_only_text(tmp_path):
    source = write_csv(tmp_path / "in.csv", [(1, "a\0b"), *tickets(40)[1:]])
    await job(source, flow=echo).run()
    assert read_csv(source)[1] == ["1", "a\0b", "a\0b"]


async def test_in_place_a_file_keeps_its_form(tmp_path):
    (source := tmp_path / "in.csv").write_bytes(
        "Café tickets\r\nID;Text;Sum\r\n\r\n1;carte déjà card;=1+1\r\n".encode("cp1252")
    )
    source.chmod(0o640)
    await job(source, model(), encoding="cp1252").run()
    assert (
        source.read_bytes().decode("cp1252")
        == "Café tickets\r\nID;Text;Sum;category\r\n\r\n1;carte déjà card;=1+1;card\r\n"
    )
    assert source.stat().st_mode & 0o777 == 0o640


async def test_in_place_a_result_that_the_encoding_lacks_turns_the_file_to_utf8(tmp_path):
    @ew.flow
    async def translate(text: str) -> str:
        return "喫茶店"

    (source := tmp_path / "in.csv").write_bytes("id,text\n1,café\n".encode("cp1252"))
    await job(source, flow=translate, encoding="cp1252").run()
    assert source.read_text("utf-8-sig") == "id,text,category\n1,café,喫茶店\n"


def edit(path, key, **changes):
    header, *rows = read_csv(path)
    for name, value in changes.items():
        next(row for row in rows if row[0] == key)[header.index(name)] = value
    write_csv(path, rows, header)


@pytest.mark.parametrize("out", [None, "out.csv"])
async def test_a_correction_in_the_output_outlives_every_later_run(tmp_path, out):
    source = write_csv(tmp_path / "in.csv", [(*row, "") for row in tickets(4)], ("id", "text", "category"))
    edit(source, "4", category="given")
    out = out and tmp_path / out
    assert counts(await job(source, model(), out=out).run()) == {"done": 3, "filled": 1}

    edit(out or source, "1", category="corrected")
    edit(source, "1", text="card now")
    edit(source, "2", text="card too")
    assert counts(await job(source, model(), out=out).run()) == {"done": 1, "kept": 1, "filled": 2}
    assert [row[2] for row in read_csv(out or source)[1:]] == ["corrected", "card", "card", "given"]

    await job(source, model(lambda _: "other"), out=out, redo="all").run()
    assert [row[2] for row in read_csv(out or source)[1:]] == ["corrected", "other", "other", "given"]


async def test_edits_made_while_the_job_runs_are_kept(tmp_path):
    source = write_csv(tmp_path / "in.csv", [(*row, "") for row in tickets(3)], ("id", "text", "category"))

    def racing(text):
        edit(source, "1", category="mine")
        edit(source, "2", text="card now")
        return category_of(text)

    assert counts(await job(source, model(racing)).run()) == {"done": 1, "filled": 1, "unfinished": 1}
    assert read_csv(source)[1:] == [["1", "refund 1", "mine"], ["2", "card now", ""], ["3", "card 3", "card"]]


async def test_an_output_with_a_column_of_its_own_is_not_replaced(tmp_path):
    source, out = write_csv(tmp_path / "in.csv", tickets(1)), tmp_path / "out.csv"
    write_csv(out, [("1", "refund 1", "called them")], ("id", "text", "notes"))
    with pytest.raises(ew.UsageError, match="has the column 'notes', which replacing it would lose"):
        await job(source, model(), out=out).run()


async def test_a_write_that_fails_leaves_the_old_file_and_costs_nothing_to_repeat(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    source = write_csv(tmp_path / "in.csv", tickets(3))
    before = source.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        report = await job(source, model()).run()
    assert "No space left" in report.stopped
    assert source.read_bytes() == before
    assert not list(tmp_path.glob(".in.csv*"))
    assert counts(await job(source, model()).run()) == {"kept": 3}
    assert read_csv(source)[1] == ["1", "refund 1", "refund"]


FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =1", "\t=1"]


async def test_no_text_becomes_a_formula_in_a_csv_file(tmp_path):
    source = write_csv(tmp_path / "in.csv", [*enumerate(FORMULAS), ("-a", "-1.5")])
    await job(source, flow=echo, out=tmp_path / "out.csv").run()
    *rows, number = read_csv(tmp_path / "out.csv")[1:]
    assert [row[1:] for row in rows] == [[f"'{text}"] * 2 for text in FORMULAS]
    assert number == ["'-a", "-1.5", "-1.5"]
    assert counts(await job(source, flow=echo, out=tmp_path / "out.csv", redo="all").run()) == {"done": 7}


async def test_no_text_becomes_a_formula_in_a_workbook(tmp_path):
    texts = [*FORMULAS, "a < b & \x07"]
    book = tmp_path / "out.xlsx"
    await job(write_csv(tmp_path / "in.csv", enumerate(texts)), flow=echo, out=book).run()
    await job(book, flow=echo, into="copy").run()
    rows = list(openpyxl.load_workbook(book).active)[1:]
    assert {cell.data_type for row in rows for cell in row} == {"s"}
    assert [[cell.value for cell in row[1:]] for row in rows] == [
        [text.replace("\x07", "\ufffd")] * 3 for text in texts
    ]


async def test_a_workbook_keeps_everything_but_the_cells_that_are_filled(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Tickets")
    for row in [["Monday"], [], [" ID", "Text", "Category", "n"], ["007", "card", None, "=1+1"], []]:
        sheet.append(row)
    for row in [[7, "refund", "mine", 2], [8, "hi", '=""', 3], [9.0, "refund"]]:
        sheet.append(row)
    sheet["C4"].font = Font(bold=True)
    chart = BarChart()
    chart.add_data(Reference(sheet, 4, 4, 4, 7))
    sheet.add_chart(chart)
    book.save(path := tmp_path / "in.xlsx")
    with zipfile.ZipFile(path) as before:
        others = {name: before.read(name) for name in before.namelist() if name != "xl/worksheets/sheet2.xml"}

    await job(path, model()).run()
    sheet = openpyxl.load_workbook(path)["Tickets"]
    assert [cell.value for cell in sheet["C"]] == [None, None, "Category", "card", None, "mine", '=""', "refund"]
    assert (sheet["A4"].value, sheet["D4"].value, sheet["C4"].font.bold) == ("007", "=1+1", True)
    with zipfile.ZipFile(path) as after:
        assert {name: after.read(name) for name in others} == others


async def test_two_sheets_with_the_key_need_a_choice(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Old")):
        sheet.append(["id", "text"])
        sheet.append([1, sheet.title])
    book.save(path := tmp_path / "in.xlsx")
    with pytest.raises(ew.UsageError, match="Give --sheet"):
        await job(path, flow=echo).run()
    await job(path, flow=echo, sheet="old").run()
    assert openpyxl.load_workbook(path)["Old"]["C2"].value == "Old"


async def test_json_lines_keep_their_own_fields_and_take_typed_results(tmp_path):
    @ew.flow
    async def total(items: list[int], note: str | None, bonus: int = 0) -> dict[str, int]:
        return {"sum": sum(items) + bonus, "noted": note is not None}

    source = tmp_path / "in.jsonl"
    source.write_text('{"id": 1, "items": [1, 2], "price": 1.10}\n\n{"id": 2, "items": [], "bonus": 5, "note": "x"}\n')
    await job(source, flow=total).run()
    first, second = source.read_text().splitlines()
    assert first == '{"id":1,"items":[1, 2],"price":1.10,"category":{"sum":3,"noted":0}}'
    assert json.loads(second)["category"] == {"sum": 5, "noted": 1}


async def test_every_format_gives_a_row_the_same_run(tmp_path):
    @ew.flow
    async def due(days: int, start: datetime.date, code: str) -> str:
        return f"{code} {start + datetime.timedelta(days)}"

    header = ("id", "days", "start", "Product Code")
    write_csv(tmp_path / "in.csv", [("1", "3", "2026-01-30", "12")], header)
    (tmp_path / "in.jsonl").write_text(json.dumps(dict(zip(header, (1, 3, "2026-01-30", 12), strict=True))))
    book = openpyxl.Workbook()
    book.active.append(header)
    book.active.append([1.0, 3, datetime.date(2026, 1, 30), 12])
    book.save(tmp_path / "in.xlsx")
    for name in ("in.csv", "in.jsonl", "in.xlsx"):
        out = tmp_path / f"{name}.jsonl"
        await job(tmp_path / name, flow=due, out=out, columns={"code": "product_code"}).run()
        assert json.loads(out.read_text())["category"] == "12 2026-02-02"
    assert len(await ew.runs()) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", b"id,text\n1,a\n2,b\n 1,c\n", "the key '1' more than once, in lines 2 and 4"),
        ("in.csv", b"id,text\n1,a\n,b\n", "line 3: the key is empty"),
        ("in.csv", b"number,text\n1,a\n", "no column 'id' for the key. Its header seems to be: number, text"),
        ("in.csv", b"id,body\n1,a\n", "no column 'text' for the parameter of classify. .* --column text=COLUMN"),
        ("in.csv", b"id,text,Text\n1,a,b\n", "'text' is ambiguous"),
        ("in.csv", b"id,text\n1,a\n2,b, and c\n3,d\n", "line 3: there are 3 cells, but 2 columns"),
        ("in.csv", b'id,text\n1,"a\n2,b\n', "line 2: .*stray quote"),
        ("in.csv", b"", "It is empty"),
        ("in.jsonl", b'{"id": 1, "text": "a"}\n[1]\n', "line 2: .*one JSON object"),
        ("in.xlsx", b"id,text\n", "Cannot read .* as a workbook"),
        ("in.xls", b"id,text\n", "Cannot tell the format"),
    ],
)
async def test_a_bad_file_is_named_before_any_call(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    never = model()
    with pytest.raises(ew.UsageError, match=message):
        await job(tmp_path / name, never).run()
    assert (never.requests, (tmp_path / name).read_bytes()) == ([], content)


async def test_an_output_that_cannot_be_written_is_named_before_any_call(tmp_path):
    with pytest.raises(ew.UsageError, match="Cannot write"):
        await job(write_csv(tmp_path / "in.csv", tickets(1)), model(), out=tmp_path / "no" / "out.csv").run()
    assert await ew.runs() == []


@pytest.mark.parametrize("text", ["it\u2019s", "Müller Straße", "½ off", "a\xa0b"])
async def test_a_short_windows_file_is_not_taken_for_a_dos_or_mac_one(tmp_path, text):
    (source := tmp_path / "in.csv").write_bytes(f"id,text\r\n0,{text}\r\n".encode("cp1252"))
    await job(source, seen := model()).run()
    assert asked(seen) == [text]


@pytest.mark.parametrize(
    ("text", "encoding"), [("naïve", "cp1252"), ("mañana", "cp1252"), ("à la", "cp1252"), ("Łódź", "cp1250")]
)
async def test_a_file_whose_encoding_is_in_doubt_is_refused_until_it_is_named(tmp_path, text, encoding):
    (source := tmp_path / "in.csv").write_bytes(f"id,text\r\n0,{text}\r\n".encode(encoding))
    with pytest.raises(ew.UsageError, match=r"leaves the encoding in doubt.*--encoding"):
        await job(source, seen := model()).run()
    await job(source, seen, encoding=encoding).run()
    assert asked(seen) == [text]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Zamówienie nie dotarło i proszę o zwrot", "cp1250"), ("Заказ не пришёл", "cp1251")]
)
async def test_one_sentence_is_enough_to_tell_its_page(tmp_path, text, encoding):
    (source := tmp_path / "in.csv").write_bytes(f"id,text\r\n0,{text}\r\n".encode(encoding))
    await job(source, seen := model()).run()
    assert asked(seen) == [text]


async def test_one_russian_row_among_english_ones_is_read_right(tmp_path):
    text = "Здравствуйте, моя карта не работает уже третий день"
    english = "".join(f"{n},Where is my card? It has not come yet.\n" for n in range(100))
    (source := tmp_path / "in.csv").write_bytes(f'id,text\n{english}last,"{text}"\n'.encode("cp1251"))
    await job(source, seen := model(), only=["last"]).run()
    assert asked(seen) == [text]


@pytest.mark.parametrize(("name", "out"), [("in.xlsm", "out.xlsx"), ("in.xlsx", "out.xlsm")])
async def test_no_workbook_is_written_under_a_suffix_that_excel_would_refuse(tmp_path, name, out):
    book = openpyxl.Workbook()
    book.active.append(["id", "text"])
    book.save(tmp_path / name)
    with pytest.raises(ew.UsageError, match=r"ends in \.xlsm"):
        await job(tmp_path / name, model(), out=tmp_path / out).run()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("text", ["Hi, my card, it broke", "a|b|c", "a; b; c", "one, and; more\n" * 900], ids=len)
async def test_neither_a_title_nor_the_cells_mislead_about_the_separator(tmp_path, separator, text):
    with (source := tmp_path / "in.csv").open("w", newline="") as file:
        file.write("Paid tickets, March\n\n")
        csv.writer(file, delimiter=separator).writerows([("id", "text"), ("1", text)])
    await job(source, seen := model()).run()
    assert asked(seen) == [text]


async def test_a_value_typed_into_a_failed_rows_cell_outlives_an_edit_of_its_input(tmp_path):
    source, out = write_csv(tmp_path / "in.csv", tickets(2)), tmp_path / "out.csv"
    assert (await job(source, model(lambda text: "card" if "2" in text else "twelfth"), out=out).run()).failed == 1
    edit(out, "1", category="by hand")
    edit(source, "1", text="card now")
    assert counts(await job(source, model(), out=out).run()) == {"kept": 1, "filled": 1}
    assert read_csv(out)[1] == ["1", "card now", "by hand"]


async def test_a_given_value_follows_the_input_until_it_is_corrected_in_the_output(tmp_path):
    source = write_csv(tmp_path / "in.csv", [(n, "card", "given") for n in "123"], ("id", "text", "category"))
    await (again := job(source, model(), out=(out := tmp_path / "out.csv"))).run()
    edit(source, "1", category="in the input")
    edit(out, "2", category="in the output")
    edit(source, "3", category="")
    for _ in range(2):
        assert counts(await again.run()) == {"filled": 3}
        assert [row[2] for row in read_csv(out)[1:]] == ["in the input", "in the output", "given"]
    edit(source, "3", text="another ticket")
    await again.run()
    assert read_csv(out)[3] == ["3", "another ticket", "other"]


async def test_a_correction_outlives_a_spreadsheet_that_drops_the_zeros_of_keys(tmp_path):
    source = write_csv(tmp_path / "in.csv", [("007", "card"), ("008", "refund"), ("8", "hello")])
    await (again := job(source, model(), out=(out := tmp_path / "out.csv"))).run()
    saved = [("7", "card", "corrected"), ("8", "hello", "other"), ("8", "refund", "refund")]
    write_csv(out, saved, ("id", "text", "category"))
    assert (await again.run()).usage.calls == 0
    assert [(row[0], row[2]) for row in read_csv(out)[1:]] == [("007", "corrected"), ("008", "refund"), ("8", "other")]


async def test_an_output_whose_key_was_renamed_is_not_replaced(tmp_path):
    source = write_csv(tmp_path / "in.csv", tickets(1))
    await (again := job(source, model(), out=(out := tmp_path / "out.csv"))).run()
    out.write_text(edited := "ticket,text,category\n1,refund 1,corrected\n")
    with pytest.raises(ew.UsageError, match="no column 'id'"):
        await again.run()
    assert out.read_text() == edited


async def test_a_stopped_job_still_writes_the_results_that_were_paid_for(tmp_path):
    source = write_csv(tmp_path / "in.csv", tickets(2))
    await job(source, model(), out=tmp_path / "first.csv", limit=1).run()
    assert (await job(source, model(lambda _: ew.AccessDenied("bad key"))).run()).stopped
    assert [row[2] for row in read_csv(source)[1:]] == ["refund", ""]


async def test_commas_in_a_heading_are_not_the_separator(tmp_path):
    (source := tmp_path / "in.csv").write_text("id;text;Tags (a, b, c, d)\n1;card;a\n2;refund;b\n")
    assert counts(await job(source, model()).run()) == {"done": 2}


async def test_a_key_may_be_a_number_of_any_size(tmp_path):
    (source := tmp_path / "in.jsonl").write_text(json.dumps({"id": 2**70, "text": "card"}))
    await job(source, model()).run()
    assert json.loads(source.read_text()) == {"id": 2**70, "text": "card", "category": "card"}
