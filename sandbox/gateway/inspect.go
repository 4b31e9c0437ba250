package gateway

import (
	"math"
	"net/http"
	"time"

	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// serveEnv answers with the variables that the sandbox adds to those of its image.
func (req *sandboxRequest) serveEnv(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Cache-Control", "no-store")
	writeJSON(w, http.StatusOK, engine.Env(req.sandbox, nil))
	return nil
}

// serveUsage answers with the metrics of E2B's envd.
func (req *sandboxRequest) serveUsage(w http.ResponseWriter, r *http.Request) error {
	u, err := workspace.Call(r.Context(), req.workspace, wire.Measure, &wire.Nothing{})
	if err != nil {
		return err
	}
	percent := u.GetCpuPercent()
	if math.IsNaN(percent) {
		percent = 0
	}
	w.Header().Set("Cache-Control", "no-store")
	writeJSON(w, http.StatusOK, map[string]any{
		"ts":            time.Now().Unix(),
		"cpu_count":     u.GetCpus(),
		"cpu_used_pct":  min(max(percent, 0), 100),
		"mem_total":     u.GetMemoryLimit(),
		"mem_used":      u.GetMemory(),
		"mem_cache":     u.GetCache(),
		"mem_total_mib": u.GetMemoryLimit() >> 20,
		"mem_used_mib":  u.GetMemory() >> 20,
		"disk_used":     u.GetDisk(),
		"disk_total":    u.GetDiskLimit(),
	})
	return nil
}
