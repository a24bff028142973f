package ent

import (
	"database/sql"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
)

// SQLTx returns the transaction of database/sql that tx wraps.
func (tx *Tx) SQLTx() *sql.Tx {
	inner := tx.driver.(*txDriver).tx
	if debug, ok := inner.(*dialect.DebugTx); ok {
		inner = debug.Tx
	}
	return inner.(*entsql.Tx).Tx.(*sql.Tx)
}
