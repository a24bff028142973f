package backoff

const (
	shrinkBy   = 8
	regrowBy   = 4 // by one part in so many
	mostOfWork = 1 << 30
)

// Portion is how many items one step may take. It shrinks fast after a step that was too
// large to finish, and recovers slowly. The zero value sets no limit.
type Portion struct{ most int }

// Most is the present limit, which is at least 1.
func (p *Portion) Most() int {
	if p.most == 0 {
		return mostOfWork
	}
	return p.most
}

// Shrink notes that a step of n items ran out of time.
func (p *Portion) Shrink(n int) { p.most = max(min(n, p.Most())/shrinkBy, 1) }

// Grow notes that a step succeeded.
func (p *Portion) Grow() { p.most = min(p.Most()+p.Most()/regrowBy+1, mostOfWork) }
