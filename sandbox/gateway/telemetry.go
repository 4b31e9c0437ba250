package gateway

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// routeKey leads to the name under which a request is counted.
type routeKey struct{}

// nameRoute takes a pattern of ours, and never a client's text, so that the number of series is bounded.
func nameRoute(r *http.Request, pattern string) {
	if pattern != "" && pattern != "/" {
		*r.Context().Value(routeKey{}).(*string) = pattern
	}
}

// instrument counts the requests of a handler. The registry may be nil.
func instrument(registry prometheus.Registerer, next http.HandlerFunc) http.Handler {
	metrics := promauto.With(registry)
	route := promhttp.WithLabelFromCtx("route", func(ctx context.Context) string { return *ctx.Value(routeKey{}).(*string) })
	open := metrics.NewGauge(prometheus.GaugeOpts{
		Name: "edera_gateway_open_requests",
		Help: "Requests in progress, including streams and WebSockets.",
	})
	total := metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "edera_gateway_requests_total",
		Help: "Requests that have ended.",
	}, []string{"route", "code"})
	seconds := metrics.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "edera_gateway_answer_seconds",
		Help:    "The time until the headers of an answer.",
		Buckets: prometheus.ExponentialBuckets(0.005, 3, 11),
	}, []string{"route"})
	timed := promhttp.InstrumentHandlerTimeToWriteHeader(seconds, next, route)
	return promhttp.InstrumentHandlerInFlight(open, promhttp.InstrumentHandlerCounter(total, timed, route))
}
