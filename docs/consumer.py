"""Keeps a copy of one table in SQLite, with its values as text. Usage: consumer.py CONNINFO SLOT SCHEMA TABLE FILE

The table's primary key is id, and is not deferrable. Each copy needs a slot name of its own.
"""

import json
import sqlite3
import sys
from typing import Any

import psycopg2
from psycopg2 import extras, sql

psycopg2.extensions.string_types.clear()
conninfo, slot, schema, table, path = sys.argv[1:]
copy = sqlite3.connect(path)
copy.executescript("""CREATE TABLE IF NOT EXISTS copy (id PRIMARY KEY, row);
                      CREATE TABLE IF NOT EXISTS position (lsn)""")
sender = psycopg2.connect(conninfo, connection_factory=extras.LogicalReplicationConnection)
stream = sender.cursor(cursor_factory=extras.ReplicationCursor)


def store(row: dict[str, Any]) -> None:
    copy.execute("INSERT INTO copy VALUES (?, ?)", (row["id"], json.dumps(row)))


def remove(key: str) -> Any:
    return json.loads(copy.execute("DELETE FROM copy WHERE id = ? RETURNING row", [key]).fetchone()[0])


def text(column: dict[str, Any]) -> Any:
    """As PostgreSQL prints the value."""
    value = column["value"]
    if isinstance(value, bool):
        return "t" if value else "f"
    return "\\x" + value if column["type"] == "bytea" and value is not None else value


def first_copy() -> None:
    """The slot's snapshot sees exactly the transactions that the slot will not send."""
    stream.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s", [slot])
    stream.execute(sql.SQL("CREATE_REPLICATION_SLOT {} LOGICAL pg_partrep").format(sql.Identifier(slot)))
    snapshot = stream.fetchall()[0][2]
    reader = psycopg2.connect(conninfo)
    reader.set_session(isolation_level="REPEATABLE READ")
    reader.cursor().execute("SET TRANSACTION SNAPSHOT %s", [snapshot])
    rows = reader.cursor("rows", cursor_factory=extras.RealDictCursor)
    rows.execute(sql.SQL("SELECT * FROM {}").format(sql.Identifier(schema, table)))
    for row in rows:
        store(row)
    reader.close()
    copy.execute("INSERT INTO position VALUES (0)")
    copy.commit()


def apply(message: extras.ReplicationMessage) -> None:
    line = json.loads(message.payload)
    new, old = ({it["name"]: text(it) for it in line.get(key, [])} for key in ("columns", "identity"))
    if line["action"] == "C":
        # The position commits with the rows, and is acknowledged only then.
        copy.execute("UPDATE position SET lsn = ?", [message.data_start])
        copy.commit()
        stream.send_feedback(flush_lsn=message.data_start)
    elif (line.get("schema"), line.get("table")) != (schema, table):
        pass
    elif line["action"] == "I":
        store(new)
    elif line["action"] == "U":
        # An update leaves out the long values that it has not changed.
        store(remove(old["id"]) | new)
    elif line["action"] == "D":
        remove(old["id"])
    elif line["action"] == "T":
        copy.execute("DELETE FROM copy")


if not copy.execute("SELECT lsn FROM position").fetchone():
    first_copy()
# An acknowledgement can be lost, so the stored position says where to go on.
(position,) = copy.execute("SELECT lsn FROM position").fetchone()
options = {"numeric-data-types-as-string": "on"}
stream.start_replication(slot, decode=True, start_lsn=position, options=options, status_interval=1)
stream.consume_stream(apply)
