package caddymodule

import (
	"errors"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
)

func init() {
	caddy.RegisterModule(runningMetrics{})
}

// runningMetrics collects the metrics of the running configuration's node.
//
// It is an admin module without routes, because a reload that fails leaves the admin
// API serving the failed configuration's registry, in which no app has started.
type runningMetrics struct{}

// CaddyModule returns the Caddy module information.
func (runningMetrics) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.scanmeter_metrics", New: func() caddy.Module { return new(runningMetrics) }}
}

// Routes implements caddy.AdminRouter.
func (runningMetrics) Routes() []caddy.AdminRoute { return nil }

// Provision implements caddy.Provisioner.
func (runningMetrics) Provision(ctx caddy.Context) error { return registerMetrics(ctx) }

// registerMetrics may be called more than once for a configuration. The app calls it too, as the admin API may be off.
func registerMetrics(ctx caddy.Context) error {
	err := ctx.GetMetricsRegistry().Register(runningMetrics{})
	if errors.As(err, new(prometheus.AlreadyRegisteredError)) {
		return nil
	}
	return err
}

// Describe implements prometheus.Collector.
func (runningMetrics) Describe(to chan<- *prometheus.Desc) { metrics.New(nil).Describe(to) }

// Collect implements prometheus.Collector.
func (runningMetrics) Collect(to chan<- prometheus.Metric) {
	if n, leave, err := enterCurrentNode(); err == nil {
		defer leave()
		n.Metrics.Collect(to)
	}
}

// Interface guards.
var (
	_ caddy.AdminRouter    = runningMetrics{}
	_ caddy.Provisioner    = runningMetrics{}
	_ prometheus.Collector = runningMetrics{}
)
