// Package monitor serves a node's metrics to Prometheus. docs/operating.md lists them.
package monitor

import (
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/edera-shim/edera/internal/telemetry"
	"github.com/edera-shim/edera/internal/version"
)

const namespace = "edera"

// These are the values of each label. An unknown value is counted as the last one in its
// list. Every series exists from the start, with a count of zero.
var (
	origins     = []string{"fork", "resume", "pool", "standby", "claim", "load", "boot"}
	saves       = []string{"suspend", "snapshot"}
	denialKinds = []string{"dns", "tls", "http", "tcp", "udp", "other"}
)

// Monitor counts the events that shims report, and serves the counts with the node's current state.
type Monitor struct {
	http.Handler
	observers map[string]func(kind string, value float64)
}

// New returns a monitor that also collects from state at each scrape.
func New(state prometheus.Collector) *Monitor {
	registry := prometheus.NewRegistry()
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Namespace:   namespace,
		Name:        "build_info",
		Help:        "The version of edera-node.",
		ConstLabels: prometheus.Labels{"version": version.Version},
	})
	build.Set(1)
	registry.MustRegister(build, state)

	durations := func(name, help, label string, kinds []string) func(string, float64) {
		vector := prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: namespace, Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.025, 2, 14),
		}, []string{label})
		registry.MustRegister(vector)
		return byKind(kinds, func(kind string) func(float64) { return vector.WithLabelValues(kind).Observe })
	}
	counts := func(name, help, label string, kinds []string) func(string, float64) {
		options := prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}
		vector := prometheus.NewCounterVec(options, []string{label})
		registry.MustRegister(vector)
		return byKind(kinds, func(kind string) func(float64) { return vector.WithLabelValues(kind).Add })
	}
	return &Monitor{
		// If Xen or the store fails, the remaining metrics are still served.
		Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{
			ErrorHandling: promhttp.ContinueOnError, Registry: registry, MaxRequestsInFlight: 4, Timeout: time.Minute,
		}),
		observers: map[string]func(string, float64){
			telemetry.Start:        durations("zone_start_seconds", "Duration of zone starts.", "origin", origins),
			telemetry.StartFailure: counts("zone_start_failures_total", "Zones that did not start.", "origin", origins),
			telemetry.Snapshot:     durations("snapshot_seconds", "Duration of snapshots.", "kind", saves),
			telemetry.Pause:        durations("snapshot_pause_seconds", "Time that pods were frozen.", "kind", saves),
			telemetry.Denial:       counts("denials_total", "Requests denied to restricted pods.", "kind", denialKinds),
		},
	}
}

// byKind creates a series for each kind, and returns a function that adds a value to the right one.
func byKind(kinds []string, series func(kind string) func(float64)) func(string, float64) {
	var observers []func(float64)
	for _, kind := range kinds {
		observers = append(observers, series(kind))
	}
	return func(kind string, value float64) {
		i := slices.Index(kinds, kind)
		if i < 0 {
			i = len(kinds) - 1
		}
		observers[i](value)
	}
}

// Observe records an event. It ignores an unknown event, which a newer shim may send.
func (m *Monitor) Observe(e telemetry.Event) {
	if observe, ok := m.observers[e.Name]; ok {
		observe(e.Kind, e.Value)
	}
}
