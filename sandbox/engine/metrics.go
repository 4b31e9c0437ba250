package engine

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// Metrics counts what an Engine does. A nil one counts nothing.
type Metrics struct {
	phases, failures *prometheus.CounterVec
	seconds          *prometheus.HistogramVec
}

// NewMetrics registers an engine's metrics. Each scrape lists the sandboxes.
func NewMetrics(registry prometheus.Registerer, objects resource.Repository) *Metrics {
	registry.MustRegister(census{objects})
	metrics := promauto.With(registry)
	return &Metrics{
		phases: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "edera_engine_phases_total",
			Help: "How often a resource has entered a phase.",
		}, []string{"kind", "phase"}),
		failures: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "edera_engine_step_failures_total",
			Help: "Steps that have failed, and will be tried again.",
		}, []string{"kind", "reason"}),
		seconds: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "edera_engine_phase_seconds",
			Help:    "How long a resource has spent in a phase that is meant to pass.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 11),
		}, []string{"kind", "phase"}),
	}
}

func (m *Metrics) countFailure(o api.Object, err error) {
	if m != nil {
		m.failures.WithLabelValues(resource.KindOf(o), string(problem.KindOf(err))).Inc()
	}
}

// countPhase notes that an object has left the phase that it had before.
func (m *Metrics) countPhase(o api.Reconciled, before *api.Progress) {
	if m == nil {
		return
	}
	kind := resource.KindOf(o)
	m.phases.WithLabelValues(kind, string(o.Progress().Phase)).Inc()
	_, isSandbox := o.(*api.Sandbox)
	lasting := isSandbox && (before.Phase == api.Running || before.Phase == api.Suspended)
	if before.Since != nil && !lasting {
		m.seconds.WithLabelValues(kind, string(before.Phase)).Observe(time.Since(before.Since.Time).Seconds())
	}
}

// A census counts the sandboxes by their states.
type census struct{ objects resource.Repository }

var sandboxCount = prometheus.NewDesc("edera_sandboxes", "The number of sandboxes.", []string{"state"}, nil)

func (census) Describe(into chan<- *prometheus.Desc) { into <- sandboxCount }

func (c census) Collect(into chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var list api.SandboxList
	if c.objects.List(ctx, "", &list) != nil {
		return // A gap in this series is better than the loss of all others.
	}
	counts := map[api.State]float64{api.StatePending: 0, api.StateRunning: 0, api.StateSuspended: 0, api.StateFailed: 0}
	for _, s := range list.Items {
		if state, _ := s.State(); api.EndOf(&s) == "" {
			counts[state]++
		}
	}
	for state, count := range counts {
		into <- prometheus.MustNewConstMetric(sandboxCount, prometheus.GaugeValue, count, string(state))
	}
}
