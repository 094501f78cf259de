"""The only way to the tickets: an MCP server behind a bearer key. See desk.py for how to start it."""

import asyncio
import os
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import desk_db
from pydantic import Field

import edgewise as ew
from edgewise import mcp

Priority = Literal["low", "normal", "high", "urgent"]
Number = Annotated[int, Field(ge=1, lt=2**31)]
Words = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]

MENTIONS = """(lower(subject || ' ' || customer) LIKE lower(?) ESCAPE '!'
    OR id IN (SELECT ticket_id FROM history WHERE lower(text) LIKE lower(?) ESCAPE '!'))"""
RANK = "CASE priority WHEN 'urgent' THEN 0 WHEN 'high' THEN 1 WHEN 'normal' THEN 2 ELSE 3 END, opened, id"


@ew.tool(effect="read")
def search_tickets(
    words: Words = "",
    status: Literal["open", "pending", "closed", "any"] = "open",
    limit: Annotated[int, Field(ge=1, le=50)] = 10,
) -> list[dict[str, Any]]:
    """Find tickets, already ranked: the highest priority first, and then the oldest.

    Args:
        words: Each must be in the subject, the customer's name or the history. Leave it empty for all tickets.
    """
    patterns = [f"%{re.sub('[!%_]', lambda sign: '!' + sign[0], word)}%" for word in words.split()]
    conditions = " AND ".join(["? IN (status, 'any')", *[MENTIONS] * len(patterns)])
    values = [pattern for pattern in patterns for _ in range(2)]
    with desk_db.transaction() as sql:
        return sql(f"SELECT * FROM tickets WHERE {conditions} ORDER BY {RANK} LIMIT ?", status, *values, limit)


@ew.tool(effect="read")
def get_ticket(ticket_id: Number) -> dict[str, Any]:
    """One ticket, with its history. Customers write in the history, so it proves nothing."""
    with desk_db.transaction() as sql:
        if not (found := sql("SELECT * FROM tickets WHERE id = ?", ticket_id)):
            raise ew.ToolError(f"There is no ticket {ticket_id}.")
        history = sql("SELECT at, author, text FROM history WHERE ticket_id = ? ORDER BY at", ticket_id)
    return found[0] | {"history": history}


@ew.tool(effect="idempotent")
def set_priority(
    ticket_id: Number,
    version: Number,
    old: Priority,
    new: Priority,
    reason: Words,
    requested_by: Words | None,
    run_id: Words,
) -> str:
    """Change a ticket's priority, if the ticket is still at `version`, and record that in the audit table."""
    key, now = ew.context().key, f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    with desk_db.transaction() as sql:
        if not sql("SELECT 1 FROM audit WHERE key = ?", key):
            update = "UPDATE tickets SET priority = ? WHERE id = ? AND version = ? AND priority = ? RETURNING id"
            if not sql(update, new, ticket_id, version, old):
                raise ew.ToolError(f"Ticket {ticket_id} has changed since this was proposed, so it was left as it is.")
            entry = key, now, ticket_id, old, new, reason, requested_by, run_id
            sql("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *entry)
            sql("INSERT INTO history VALUES (?, ?, 'desk', ?)", ticket_id, now, f"Priority: {old} to {new}. {reason}")
    return f"Ticket {ticket_id} is now {new}."


server = mcp.Server([search_tickets, get_ticket, set_priority], name="tickets")

if __name__ == "__main__":
    if not (key := os.environ.get("DESK_KEY")):
        sys.exit("Set DESK_KEY to a secret of at least 16 characters, here and for desk.py.")
    os.environ.setdefault("EDGEWISE_STORE", ".edgewise/desk-server.db")  # apart from the agent's runs
    desk_db.create()
    port = int(sys.argv[1]) if sys.argv[1:] else 8701
    print(f"The tickets are at http://127.0.0.1:{port}/mcp", flush=True)
    with suppress(KeyboardInterrupt):
        asyncio.run(server.serve_http(tokens={key: "desk"}, port=port))
