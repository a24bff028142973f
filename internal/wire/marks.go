package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
)

// Marks are the options that give a message its turn. Most messages have none.
type Marks struct {
	Tenant   string
	Priority int
}

// CheckTenant says what is wrong with a tenant's name. "" is none, and passes.
func CheckTenant(name string) error { return CheckText("the tenant", name, MaxTenant) }

// Read checks the marks that the metadata holds and takes them. It keeps those whose entries are
// missing or empty.
func (m *Marks) Read(metadata map[string]string) error {
	if tenant := metadata[TenantEntry]; tenant != "" {
		if err := CheckTenant(tenant); err != nil {
			return err
		}
		m.Tenant = tenant
	}
	if text := metadata[PriorityEntry]; text != "" {
		priority, err := strconv.Atoi(text)
		if err != nil || priority < -MaxPriority || priority > MaxPriority {
			return fmt.Errorf("the priority %.32q is not a whole number from %d to %d", text, -MaxPriority, MaxPriority)
		}
		m.Priority = priority
	}
	return nil
}

// AddTo gives the metadata an entry for each mark that is not zero, unless it has its own.
func (m *Marks) AddTo(metadata map[string]string) {
	if m.Tenant != "" && metadata[TenantEntry] == "" {
		metadata[TenantEntry] = m.Tenant
	}
	if m.Priority != 0 && metadata[PriorityEntry] == "" {
		metadata[PriorityEntry] = strconv.Itoa(m.Priority)
	}
}

// MarksOf returns the marks in metadata that nothing may have checked. A bad one counts as none.
func MarksOf(metadata map[string]string) (m Marks) {
	for _, name := range []string{TenantEntry, PriorityEntry} {
		if value := metadata[name]; value != "" {
			_ = m.Read(map[string]string{name: value})
		}
	}
	return m
}

// Marks returns those that the message was stored with.
func (c *Claimed) Marks() Marks {
	if !bytes.Contains(c.Metadata, []byte(TenantEntry)) && !bytes.Contains(c.Metadata, []byte(PriorityEntry)) {
		return Marks{}
	}
	var metadata map[string]string
	_ = json.Unmarshal(c.Metadata, &metadata) // a message whose metadata cannot be read is not run
	return MarksOf(metadata)
}
