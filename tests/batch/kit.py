"""A flow whose model is a function, and the same tickets as a file or a table."""

import csv
import sqlite3
from contextlib import closing
from typing import Literal

import edgewise as ew
from edgewise.batch import Job
from edgewise.testing import FunctionModel

Category = Literal["card", "refund", "other"]


def category_of(text):
    return next((word for word in ("card", "refund") if word in text), "other")


def model(respond=category_of, **settings):
    return FunctionModel(lambda request: respond(request.messages[0].text), **settings)


def asked(model):
    return [request.messages[0].text for request in model.requests]


@ew.flow
async def classify(text: str) -> Category:
    return await ew.ask(text, output=Category, instructions="Classify.")


@ew.flow
async def echo(text: str) -> str:
    return text


def job(input, model=None, flow=classify, **options):
    return Job(flow.using(model=model), input, **{"key": "id", "into": "category", **options})


def tickets(count):
    return [(str(n), f"{('card', 'refund', 'hello')[n % 3]} {n}") for n in range(1, count + 1)]


def write_csv(path, rows, header=("id", "text")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def counts(report):
    names = ("done", "failed", "waiting", "kept", "filled", "stale", "unfinished")
    return {name: getattr(report, name) for name in names if getattr(report, name)}


class Database:
    def __init__(self, location):
        self.location, self.is_postgres = str(location), "://" in str(location)

    def sql(self, statement, rows=None):
        if self.is_postgres:
            import psycopg

            connection, statement = psycopg.connect(self.location), statement.replace("?", "%s")
        else:
            connection = sqlite3.connect(self.location, timeout=30)
        with closing(connection) as db:
            cursor = db.cursor()
            cursor.execute(statement) if rows is None else cursor.executemany(statement, rows)
            found = cursor.fetchall() if cursor.description else None
            db.commit()
        return found

    def fill(self, rows, category="TEXT"):
        self.sql(f"CREATE TABLE tickets (id INTEGER PRIMARY KEY, text TEXT, category {category})")
        self.sql("INSERT INTO tickets (id, text) VALUES (?, ?)", [(int(id), text) for id, text in rows])
        return self

    def set(self, id, **values):
        for column, value in values.items():
            self.sql(f"UPDATE tickets SET {column} = ? WHERE id = ?", [(value, id)])

    def categories(self):
        return [category for (category,) in self.sql("SELECT category FROM tickets ORDER BY id")]

    def job(self, model=None, **options):
        return job(self.location, model, **{"table": "tickets", **options})
