"""Places an order with psycopg 3. Its row, its event and its job commit together, or not at all.

    python with_psycopg.py '{"id": "order-1", "customer": "Zoë", "cents": 1250}'

DATABASE_URL names a database on which "outbox migrate" has run.
"""

import json
import os
import sys

import psycopg
from psycopg.types.json import Jsonb


def place_order(conn, order):
    with conn.transaction():
        conn.execute("insert into orders values (%(id)s, %(customer)s, %(cents)s)", order)
        conn.execute(
            "select outbox.publish('order.placed', %s::text, key => %s)",
            [json.dumps(order), order["id"]],
        )
        conn.execute("select outbox.enqueue('$job/mail/send-receipt', %s)", [Jsonb(order)])
        if order["cents"] > 100_000:
            raise ValueError("over the credit limit")  # undoes all three


if __name__ == "__main__":
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as conn:
        conn.execute("create table if not exists orders (id text primary key, customer text, cents bigint)")
        place_order(conn, json.loads(sys.argv[1]))
