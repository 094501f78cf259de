import enum
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from jsonschema import validate
from msgspec import UNSET
from pydantic import BaseModel, Field

import edgewise as ew
from edgewise.runtime.typed.shapes import shape_of
from edgewise.server.ui.forms import form_for


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


class Order(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    price: Decimal
    due: date | None = None
    colours: list[Colour]
    note: str = "none"
    spare: Cat | None = None
    tags: list[str] = Field(default_factory=lambda: ["new"])


def form_of(annotation):
    return form_for(shape_of(annotation, "an answer").schema)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (str, "\n two\nlines "),
        (bool, False),
        (bool | None, None),
        (int, 2**70),
        (float, -0.25),
        (Literal["1", 1, 2], 1),
        (Literal[0, False], False),
        (Colour | None, "blue"),
        (list[str], ["a", "b c"]),
        (list[int], []),
        (list[Colour], ["red", "blue"]),
        (dict[str, int], {"a": 1}),
        (tuple[int, str], [1, "a"]),
        (Any, None),
        (int | str, "12"),
        (int | str, 12),
        (Decimal | None, "0.10"),
        (list[str] | None, ["a"]),
        (list[str] | None, None),
        (Cat | Dog, {"kind": "dog", "name": "Rex"}),
        (Tree, {"name": "a", "children": [{"name": "b"}]}),
    ],
)
def test_a_form_that_is_filled_with_a_value_gives_it_back(annotation, value):
    form = form_of(annotation)
    given = form.read(form.filled(value))
    assert (given, type(given)) == (value, type(value))
    validate(given, shape_of(annotation, "an answer").schema)


def test_a_nested_type_becomes_controls_with_its_defaults():
    form = form_of(Order)
    kinds = {name: part.kind for name, part in form.parts.items()}
    assert list(kinds.values()) == ["union", "text", "text", "choices", "text", "union", "lines"]
    typed = {"answer.pet": ["0"], "answer.price": ["0.10"], "answer.colours": ["1"]}
    order = Order.model_validate(form.read(form.filled(UNSET) | typed))
    assert order == Order(pet=Cat(kind="cat"), price=Decimal("0.10"), colours=[Colour.BLUE])


@pytest.mark.parametrize(
    ("annotation", "text", "said"),
    [
        (int, "", "needs a value"),
        (bool, "", "needs a value"),
        (float, "nan", "must be a number"),
        (int, "9" * 5000, "must be a number"),
        (list[int], "1\r\ntwo", "Each line of Answer must be a number"),
        (Colour, "7", "no such choice"),
        (dict[str, int], "{a: 1}", "not valid JSON"),
    ],
)
def test_what_cannot_be_read_is_named(annotation, text, said):
    with pytest.raises(ew.InvalidAnswer, match=said):
        form_of(annotation).read({"answer": [text]})


def test_an_untouched_default_comes_back_as_it_was():
    class Note(BaseModel):
        remark: str | None = ""
        lines: list[str] = ["two\nlines", " "]

    form = form_for(Note.model_json_schema())
    assert form.read(form.filled({})) == Note().model_dump()
    assert form.read({"answer.remark": ["x"], "answer.lines": ["a\r\nb"]}) == {"remark": "x", "lines": ["a", "b"]}
