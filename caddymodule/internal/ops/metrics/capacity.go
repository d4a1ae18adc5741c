package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func newCapacityGauge(name, help string, kind prometheus.ValueType, value func(*quota.CapacityView) float64) gauge[quota.CapacityView] {
	return gauge[quota.CapacityView]{prometheus.NewDesc("scanmeter_capacity_"+name, help, []string{"capacity"}, nil), kind, value}
}

// capacityGauges have one series for each backend that has a capacity.
var capacityGauges = []gauge[quota.CapacityView]{
	newCapacityGauge("places", "Requests and jobs that may be at the backend at once.", prometheus.GaugeValue, func(c *quota.CapacityView) float64 { return float64(c.Places) }),
	newCapacityGauge("running", "Requests and jobs that have a place at the backend, on all nodes.", prometheus.GaugeValue, func(c *quota.CapacityView) float64 { return float64(c.Running) }),
	newCapacityGauge("waiting", "Requests and jobs that wait for a place at the backend, on all nodes.", prometheus.GaugeValue, func(c *quota.CapacityView) float64 { return float64(c.Waiting) }),
	newCapacityGauge("longest_wait_seconds", "How long the oldest of those that wait has waited.", prometheus.GaugeValue, func(c *quota.CapacityView) float64 { return c.LongestWait.Seconds() }),
	newCapacityGauge("waits_total", "Waits for a place at the backend that have ended, on all nodes.", prometheus.CounterValue, func(c *quota.CapacityView) float64 { return float64(c.Waits) }),
	newCapacityGauge("waited_seconds_total", "The time that those waits took.", prometheus.CounterValue, func(c *quota.CapacityView) float64 { return c.WaitedSeconds }),
}
