import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgewise.retrieval import Hit, symbols, words
from edgewise.retrieval.chunking import MAX_CHARS, chunk_file


def method(name, lines=12):
    return (
        f"    # About {name}.\n    @traced\n    def {name}(self):\n" + "        self.total += self.step * 2\n" * lines
    )


def test_a_large_class_is_cut_between_methods_which_keep_their_comments():
    chunks = chunk_file("a.py", "class Big:\n" + "\n".join(method(name) for name in "abcde"))
    assert [chunk.symbols[-1] for chunk in chunks] == [f"Big.{name}" for name in "abcde"]
    assert [chunk.text for chunk in chunks[1:]] == [method(name).rstrip() for name in "bcde"]


def test_every_piece_of_a_long_function_knows_its_name():
    chunks = chunk_file("a.py", "class Big:\n" + method("long", lines=200))
    assert len(chunks) > 3 and all("Big.long" in chunk.symbols for chunk in chunks)


def test_typescript_functions_keep_their_doc_comments():
    functions = [f"/** Does {n}. */\nexport const {n} = () => {{\n" + "  work(1, 2, 3)\n" * 30 + "}" for n in "abc"]
    assert [chunk.text for chunk in chunk_file("a.ts", "\n".join(functions))] == functions


def test_markdown_is_cut_at_headings_but_not_inside_code():
    body = "Some words here.\n" * 25
    chunks = chunk_file("a.md", f"# One\n{body}```sh\n# comment\n```\n## Two\n{body}")
    assert [(chunk.start_line, chunk.symbols) for chunk in chunks] == [(1, ("One",)), (30, ("Two",))]


@pytest.mark.parametrize(
    ("path", "text", "names"),
    [
        ("a.py", "LIMIT = 1\nclass A:\n    async def b(self):\n        c = 1\n", "LIMIT A A.b"),
        (
            "a.ts",
            "export interface A {}\ntype B = A\nenum C {}\nexport class D {\n e() {}\n f = () => 1\n}",
            "A B C D D.e D.f",
        ),
        ("a.tsx", "export const App = () => <p>hi</p>\nconst { a, b } = c", "App"),
        ("a.js", "function* a() {}\nexports.b = function () {}\nclass C { d() {} }", "a exports.b C C.d"),
        ("a.go", "package a\ntype B struct{}\nfunc (b B) C() {}\n", "B C"),
        ("a.rs", "struct A;\nimpl A {\n fn b() {}\n}", "A A A.b"),
        ("A.java", "class A {\n void b() {}\n}", "A A.b"),
        ("a.txt", "def a(): pass", ""),
    ],
)
def test_symbols(path, text, names):
    assert [symbol.name for symbol in symbols(path, text)] == names.split()


def check_cover(path, text):
    lines, held = text.split("\n"), {}
    for chunk in chunk_file(path, text):
        assert 0 < len(chunk.text) <= MAX_CHARS
        held[chunk.start_line, chunk.end_line] = held.get((chunk.start_line, chunk.end_line), "") + chunk.text
    assert all(body == "\n".join(lines[start - 1 : end]) for (start, end), body in held.items())
    covered = [n for start, end in held for n in range(start - 1, end) if lines[n].strip()]
    assert covered == [n for n, line in enumerate(lines) if line.strip()]


PIECES = [
    "def f():\n",
    "class É:\n",
    "    x = 1\n" * 40,
    "\n",
    "# h\n",
    "function g() {\n",
    "}\n",
    "(",
    '"""',
    "y" * 900,
]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["a.py", "a.ts", "a.md", "a.txt"]), st.lists(st.sampled_from(PIECES), max_size=40))
def test_every_line_is_in_exactly_one_chunk_whatever_the_syntax(path, pieces):
    check_cover(path, "".join(pieces))


def test_deep_nesting_does_not_overflow():
    check_cover("a.ts", "x = " + "[\n" * 5000 + "]\n" * 5000)


@pytest.mark.parametrize("name", ["parseHTTPHeaders", "parse_http_headers", "ParseHttpHeader", "PARSE_HTTP_HEADERS"])
def test_identifiers_match_plain_words_and_each_other(name):
    assert words.terms(name) == [*words.terms("parsing HTTP headers"), *words.terms("parsehttpheaders")]


def test_a_hit_narrows_to_the_lines_that_match_the_question():
    lines = [f"step_{n}()" for n in range(30)]
    lines[20:22] = ["parse(header)", "set_cookie()"]
    hit = Hit("a.py", 101, 130, 1.0, "\n".join(lines))
    assert hit.narrowed("parsing cookies", 26) == Hit("a.py", 121, 122, 1.0, "parse(header)\nset_cookie()")
    assert hit.narrowed("cookies", 1).text == "set_cookie()"
    assert hit.narrowed("cookies", 1000) == hit
