package monitor

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/edera-shim/edera/internal/telemetry"
)

func TestEventsOfShimsAreCounted(t *testing.T) {
	m, socket := New(prometheus.NewGauge(prometheus.GaugeOpts{Name: "state"})), telemetry.Socket(filepath.Join(t.TempDir(), "s"))
	socket.Send(telemetry.Start, "boot", 1) // Nothing listens yet, which is no fault.
	conn, err := socket.Listen()
	if err != nil {
		t.Fatal(err)
	}
	denials := make(chan float64)
	go telemetry.Receive(t.Context(), conn, func(e telemetry.Event) { //nolint:errcheck // Ends with the test.
		if m.Observe(e); e.Name == telemetry.Denial {
			denials <- e.Value
		}
	})
	socket.Send(telemetry.Start, "fork", 0.5)
	socket.Send(telemetry.StartFailure, "fork", -1)
	socket.Send("of a later release", "", 1)
	deny := socket.Counter(telemetry.Denial)
	for range 1000 {
		deny("protocol 47")
	}
	for left := 1000.0; left > 0; {
		left -= <-denials
	}

	answer := httptest.NewRecorder()
	m.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	for _, want := range []string{
		`edera_zone_start_seconds_sum{origin="fork"} 0.5`, `edera_zone_start_seconds_count{origin="boot"} 0`,
		`edera_zone_start_failures_total{origin="fork"} 0`, `edera_denials_total{kind="other"} 1000`,
	} {
		if !strings.Contains(answer.Body.String(), want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
}
