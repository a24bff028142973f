package dashboard

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
)

var tenantsPage = parsePage("tenants", "tenanttable")

func init() { routes["tenants"] = (*Handler).tenants }

// tenantTable is some of a subscription's tenants, as a page shows them.
type tenantTable struct {
	Rows     []tenantRow
	ReadOnly bool
}

type tenantRow struct {
	admin.TenantStats
	Link   string
	Status status
	Cells  []count
	// Own describes its own limits, or is "".
	Own     string
	Buttons []button
}

func (f frame) tenantTable(ref admin.Ref, tenants []admin.TenantStats) tenantTable {
	table := tenantTable{ReadOnly: f.ReadOnly}
	for _, t := range tenants {
		filter := admin.Filter{Group: ref.Group, Pattern: ref.Pattern, Tenant: t.Name}
		row := tenantRow{
			TenantStats: t, Link: filterLink("messages", filter), Status: tenantStatus(t), Cells: counts(t.Counts, ref), Own: ownLimits(t.Limits),
		}
		for i, cell := range row.Cells {
			inState := filter
			inState.State = cell.State
			row.Cells[i].Link = filterLink("messages", inState)
		}
		if !f.ReadOnly {
			row.Buttons = f.tenantButtons(t, filter)
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}

func (f frame) tenantButtons(t admin.TenantStats, filter admin.Filter) []button {
	toggle, end := pauseTenant, discard
	if t.Paused {
		toggle = resumeTenant
	}
	if isQueue(admin.Ref{Group: filter.Group, Pattern: filter.Pattern}) {
		end = cancelJob
	}
	all := []button{f.button(toggle, toggle.Verb, filter, ""), f.button(limitTenant, "Limits", filter, "")}
	if backlog(t.Counts)+t.Scheduled+t.Dead > 0 {
		all = append(all, f.button(end, end.Verb, filter, ""))
	}
	return all
}

func tenantStatus(t admin.TenantStats) status {
	switch {
	case t.Paused:
		return status{"Paused", string(admin.Warning)}
	case t.HeldBy == admin.HoldTenantConcurrency || t.HeldBy == admin.HoldTenantRate:
		return atLimit
	case t.InFlight > 0:
		return status{"Working", "done"}
	case t.HeldBy != "":
		return status{"Held", heldTone}
	case t.Ready > 0:
		return status{"Waiting", "ready"}
	}
	return status{Text: "Idle"}
}

func ownLimits(limits admin.Limits) string {
	var parts []string
	for _, field := range limitfield.OfTenant {
		if limit := field.In(limits); limit.Overridden {
			parts = append(parts, strings.ToLower(limitLabel(field, true))+" "+limitfield.Text(limit))
		}
	}
	return strings.Join(parts, ", ")
}

type tenantsData struct {
	listing
	Ref admin.Ref
	// Adjusted is set if only those are listed that are paused or have their own limits.
	Adjusted bool
	Total    int64
	Table    tenantTable
}

func (h *Handler) tenants(w http.ResponseWriter, r *http.Request, query url.Values) error {
	cursor, err := integer(query, "cursor")
	if err != nil {
		return err
	}
	sub, err := h.findSubscription(r.Context(), admin.Ref{Group: query.Get("group"), Pattern: query.Get("pattern")})
	if err != nil {
		return err
	}
	ref := sub.Ref
	filter := admin.TenantFilter{Name: query.Get("tenant"), Adjusted: query.Get("only") == "adjusted"}
	list, err := h.admin.Tenants(r.Context(), ref, filter, admin.Page{Cursor: cursor})
	data := tenantsData{
		listing: h.listing(r, "Tenants", "", admin.Filter{Tenant: filter.Name}, err), Ref: ref, Adjusted: filter.Adjusted, Total: list.Total,
	}
	data.Table = data.tenantTable(ref, list.Tenants)
	page := func(cursor string) string {
		return link("tenants", "group", ref.Group, "pattern", ref.Pattern, "only", query.Get("only"), "cursor", cursor)
	}
	if cursor != 0 {
		data.First = page("")
	}
	if list.Next != 0 {
		data.Next = page(strconv.FormatInt(list.Next, 10))
	}
	return render(w, data.status(), tenantsPage, data)
}
