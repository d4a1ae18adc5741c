package gate

import (
	"errors"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// capacityFor is the place at the backend that a caller's request asks for, or nil if the backend is not limited.
func (g *Gate) capacityFor(who caller) *quota.Capacity {
	if g.Capacity == nil {
		return nil
	}
	return &quota.Capacity{Name: g.Capacity.Name, Places: g.Capacity.Places, Weight: who.plan.Weight, Queue: who.plan.Queue}
}

// lacksPlace reports whether this handler limits a backend at which the handler that admitted a request took no place.
func (g *Gate) lacksPlace(m *metering) bool {
	return g.Capacity != nil && (m.capacity == nil || m.capacity.Name != g.Capacity.Name)
}

var errNoPlace = errors.New("an earlier scanmeter handler has admitted this request without a place in this one's capacity; " +
	"give both handlers the same capacity and name, or give the earlier one a matcher that leaves these routes out")
