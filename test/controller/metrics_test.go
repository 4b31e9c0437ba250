package controller

import (
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/poll"
)

// serveMetrics starts one of our programs, and returns the URL of its metrics.
func (p plane) serveMetrics(program string, args ...string) string {
	free := assert.Must(new(net.ListenConfig).Listen(p.Context(), "tcp", "127.0.0.1:0"))(p)
	address := free.Addr().String()
	p.check(free.Close())

	args = append(args, "--kubeconfig", p.dir+"/kubeconfig", "--node-tls", p.dir, "--metrics", address)
	cmd := exec.CommandContext(p.Context(), p.dir+"/"+program, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	p.check(cmd.Start())
	p.Cleanup(func() {
		_ = cmd.Wait() // This reports the end of the test's context.
		assert.Equal(p, "the status of "+program, cmd.ProcessState.ExitCode(), 0)
	})
	return "http://" + address + "/metrics"
}

func (p plane) awaitMetric(url, line string) {
	p.Helper()
	p.check(poll.Until(p.Context(), 5*time.Minute, line, func() (bool, error) {
		request := assert.Must(http.NewRequestWithContext(p.Context(), http.MethodGet, url, nil))(p)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return false, nil // The program may not listen yet.
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		return strings.Contains(string(text), line+"\n"), err
	}))
}

func TestBothProgramsServeMetrics(t *testing.T) {
	p := start(t)
	p.build("edera-gateway")
	p.check(p.create("Sandbox", "a", "template: base"))

	controller := p.serveMetrics("edera-controller")
	p.awaitMetric(controller, `edera_sandboxes{state="pending"} 1`)
	p.awaitMetric(controller, `edera_engine_phases_total{kind="Sandbox",phase="Pending"} 1`)

	gateway := p.serveMetrics("edera-gateway", "--backend", "kubernetes", "--listen", "127.0.0.1:0")
	p.awaitMetric(gateway, "edera_gateway_open_requests 0")
}
