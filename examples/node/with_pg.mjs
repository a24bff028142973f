// Places an order with pg. Its row, its event and its job commit together, or not at all.
//
//   node with_pg.mjs '{"id": "order-1", "customer": "Zoë", "cents": 1250}'
//
// DATABASE_URL names a database on which "outbox migrate" has run.

import pg from "pg";

async function placeOrder(pool, order) {
  const client = await pool.connect();
  try {
    await client.query("begin");
    await client.query("insert into orders values ($1, $2, $3)", [order.id, order.customer, order.cents]);
    await client.query("select outbox.publish('order.placed', $1::text, key => $2)", [JSON.stringify(order), order.id]);
    await client.query("select outbox.enqueue('$job/mail/send-receipt', $1)", [JSON.stringify(order)]);
    if (order.cents > 100_000) {
      throw new Error("over the credit limit"); // undoes all three
    }
    await client.query("commit");
  } catch (error) {
    await client.query("rollback");
    throw error;
  } finally {
    client.release();
  }
}

if (!process.env.DATABASE_URL) {
  throw new Error("set DATABASE_URL");
}
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
try {
  await pool.query("create table if not exists orders (id text primary key, customer text, cents bigint)");
  await placeOrder(pool, JSON.parse(process.argv[2]));
} finally {
  await pool.end();
}
