package gateway

import (
	"context"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// measureTimeout is how long one sandbox may hold up the metrics of the others.
const measureTimeout = 10 * time.Second

type metricView struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      uint32    `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       uint64    `json:"memUsed"`
	MemTotal      uint64    `json:"memTotal"`
	MemCache      uint64    `json:"memCache"`
	DiskUsed      uint64    `json:"diskUsed"`
	DiskTotal     uint64    `json:"diskTotal"`
}

// measure takes one sample of a running sandbox. It does not renew the timeout.
func (t *tenant) measure(ctx context.Context, s *api.Sandbox) (metricView, error) {
	now := time.Now().UTC()
	u, err := workspace.Call(ctx, engine.Workspace(t.backend.Node, s), wire.Measure, &wire.Nothing{})
	percent := u.GetCpuPercent()
	if math.IsNaN(percent) {
		percent = 0
	}
	return metricView{
		Timestamp:     now,
		TimestampUnix: now.Unix(),
		CPUCount:      u.GetCpus(),
		CPUUsedPct:    min(max(percent, 0), 100),
		MemUsed:       u.GetMemory(),
		MemTotal:      u.GetMemoryLimit(),
		MemCache:      u.GetCache(),
		DiskUsed:      u.GetDisk(),
		DiskTotal:     u.GetDiskLimit(),
	}, err
}

// getMetrics returns one sample, taken now. It does not resume the sandbox.
func getMetrics(c call) (any, error) {
	now := time.Now().Unix()
	bounds := map[string]int64{"start": 0, "end": math.MaxInt64}
	for name := range bounds {
		if text := c.URL.Query().Get(name); text != "" {
			var err error
			if bounds[name], err = strconv.ParseInt(text, 10, 64); err != nil {
				return nil, problem.Invalid.Errorf("%s is not a number of seconds", name)
			}
		}
	}
	s, err := c.get(c.Context(), c.id())
	if err != nil || !running(s) || now+1 < bounds["start"] || now-1 > bounds["end"] {
		return []metricView{}, err
	}
	sample, err := c.measure(c.Context(), s)
	return []metricView{sample}, err
}

type metricsView struct {
	Sandboxes map[string]metricView `json:"sandboxes"`
}

// listMetrics returns a sample for each of some sandboxes. It leaves out those that do not run or do not answer.
func listMetrics(c call) (any, error) {
	ids := commaList(c.URL.Query(), "sandbox_ids")
	if len(ids) == 0 || len(ids) > maxPage {
		return nil, problem.Invalid.Errorf("sandbox_ids must list from 1 to %d sandboxes", maxPage)
	}
	sandboxes, err := c.list(c.Context())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.Context(), measureTimeout)
	defer cancel()
	var (
		mu        sync.Mutex
		measuring sync.WaitGroup
	)
	samples := map[string]metricView{}
	for _, s := range sandboxes {
		if !running(&s) || !slices.Contains(ids, s.Name) && !slices.Contains(ids, s.Spec.Alias) {
			continue
		}
		measuring.Go(func() {
			if sample, err := c.measure(ctx, &s); err == nil {
				mu.Lock()
				defer mu.Unlock()
				samples[s.Name] = sample
			}
		})
	}
	measuring.Wait()
	return metricsView{samples}, nil
}
