"""Keeps a copy of one table in SQLite. Usage: consumer.py CONNINFO SCHEMA TABLE FILE"""

import json
import sqlite3
import sys
from typing import Any

import psycopg2
from psycopg2 import extras, sql

conninfo, schema, table, path = sys.argv[1:]
copy = sqlite3.connect(path)
copy.executescript("""CREATE TABLE IF NOT EXISTS copy (id PRIMARY KEY, row);
                      CREATE TABLE IF NOT EXISTS position (lsn)""")
sender = psycopg2.connect(conninfo, connection_factory=extras.LogicalReplicationConnection)
stream = sender.cursor(cursor_factory=extras.ReplicationCursor)


def store(row: dict[str, Any]) -> None:
    """The table's primary key is id. An update leaves out the long values that it has not changed."""
    copy.execute(
        "INSERT INTO copy VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET row = json_patch(row, excluded.row)",
        (row["id"], json.dumps(row)),
    )


def first_copy() -> None:
    """The slot's snapshot sees exactly the transactions that the slot will not send."""
    stream.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'copy'")
    stream.execute("CREATE_REPLICATION_SLOT copy LOGICAL pg_partrep EXPORT_SNAPSHOT")
    snapshot = stream.fetchall()[0][2]
    reader = psycopg2.connect(conninfo)
    reader.set_session(isolation_level="REPEATABLE READ")
    reader.cursor().execute("SET TRANSACTION SNAPSHOT %s", [snapshot])
    rows = reader.cursor("rows")
    rows.execute(sql.SQL("SELECT to_json(t.*) FROM {} t").format(sql.Identifier(schema, table)))
    for (row,) in rows:
        store(row)
    reader.close()
    copy.execute("INSERT INTO position VALUES (0)")
    copy.commit()


def apply(message: extras.ReplicationMessage) -> None:
    line = json.loads(message.payload)
    new, old = ({it["name"]: it["value"] for it in line.get(key, [])} for key in ("columns", "identity"))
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
        copy.execute("UPDATE copy SET id = ? WHERE id = ?", (new["id"], old["id"]))
        store(new)
    elif line["action"] == "D":
        copy.execute("DELETE FROM copy WHERE id = ?", [old["id"]])
    elif line["action"] == "T":
        copy.execute("DELETE FROM copy")


if not copy.execute("SELECT lsn FROM position").fetchone():
    first_copy()
# An acknowledgement can be lost, so the stored position says where to go on.
(position,) = copy.execute("SELECT lsn FROM position").fetchone()
stream.start_replication("copy", decode=True, start_lsn=position, status_interval=1)
stream.consume_stream(apply)
