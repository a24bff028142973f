// Package schema describes the entities for ent's generator.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/field"
)

// Order is a row of the table orders.
type Order struct{ ent.Schema }

// Fields lists the columns besides the id.
func (Order) Fields() []ent.Field { return []ent.Field{field.Text("item")} }
