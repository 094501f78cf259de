"""Flows with many kinds of types, for the OpenAPI tests."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field

import edgewise as ew
from edgewise.testing import FunctionModel


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Tree(BaseModel):
    name: str = Field(alias="label")
    children: list["Tree"] = []


@dataclass
class RunUsage:  # also the name of one of the API's own schemas
    minutes: float


@ew.flow
async def plant(tree: Tree, size: Size = Size.SMALL, usage: RunUsage | None = None) -> Tree:
    """Plant a tree.

    Args:
        tree: What to plant.
    """
    return tree


@ew.flow
async def scalars(id: UUID, at: datetime, price: Decimal, data: bytes, n: Annotated[int, Field(ge=1)]) -> None:
    return None


@ew.flow
async def loose(anything, extra: dict[str, Any] | None = None):
    return [anything, extra]


@ew.flow(model=FunctionModel(lambda _: "Fine."))
async def talk(message: str) -> str:
    return await ew.ask(message)


@ew.flow
async def decide() -> Literal["yes", "no"]:
    return await ew.review("Well?", output=Literal["yes", "no"])
