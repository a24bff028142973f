"""Places an order with Django. Its row, its event and its job commit together, or not at all.

    python with_django.py '{"id": "order-1", "customer": "Zoë", "cents": 1250}'

DATABASE_URL names a database on which "outbox migrate" has run.
"""

import json
import os
import sys

import django
from django.conf import settings
from django.db import connection, models, transaction
from psycopg.conninfo import conninfo_to_dict

# A project has these in its settings.py.
options = conninfo_to_dict(os.environ["DATABASE_URL"])
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}}
)
django.setup()


class Order(models.Model):
    id = models.TextField(primary_key=True)
    customer = models.TextField()
    cents = models.BigIntegerField()

    class Meta:
        app_label = "shop"
        db_table = "orders"


def place_order(order):
    with transaction.atomic(), connection.cursor() as cursor:
        Order.objects.create(**order)
        cursor.execute(
            "select outbox.publish('order.placed', %s::text, key => %s)",
            [json.dumps(order), order["id"]],
        )
        cursor.execute("select outbox.enqueue('$job/mail/send-receipt', %s)", [json.dumps(order)])
        if order["cents"] > 100_000:
            raise ValueError("over the credit limit")  # undoes all three


if __name__ == "__main__":
    with connection.cursor() as cursor:
        cursor.execute("create table if not exists orders (id text primary key, customer text, cents bigint)")
    place_order(json.loads(sys.argv[1]))
