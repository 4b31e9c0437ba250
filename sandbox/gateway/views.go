package gateway

import (
	"cmp"
	"time"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
)

// envdVersion is the version of E2B's envd whose features the gateway has. E2B's clients
// decide by it which features to use.
const envdVersion = "0.6.4"

// sandboxView is a sandbox in a response. openapi.yaml describes each field.
type sandboxView struct {
	SandboxID   string            `json:"sandboxID"`
	TemplateID  string            `json:"templateID"`
	Alias       string            `json:"alias"`
	ClientID    string            `json:"clientID"`
	EnvdVersion string            `json:"envdVersion"`
	State       string            `json:"state"`
	PauseMode   string            `json:"pauseMode,omitempty"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	CPUCount    int32             `json:"cpuCount"`
	MemoryMB    int64             `json:"memoryMB"`
	DiskSizeMB  int64             `json:"diskSizeMB"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Domain      string            `json:"domain,omitempty"`
	Internet    bool              `json:"allowInternetAccess"`
	Network     network           `json:"network"`
	Lifecycle   struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`

	Name         string    `json:"name,omitempty"`
	Image        string    `json:"image,omitempty"`
	Parent       string    `json:"parent,omitempty"`
	SnapshotID   string    `json:"snapshotID,omitempty"`
	Capabilities []string  `json:"capabilities"`
	Status       api.State `json:"status"`
	Reason       string    `json:"reason,omitempty"`
}

// e2bState picks from E2B's two states. A sandbox is paused from when it is saved and has no pod until it runs again.
func e2bState(s *api.Sandbox) string {
	if s.Status.Phase == api.Suspended || s.Status.Phase == api.Resuming {
		return "paused"
	}
	return "running"
}

func (t *tenant) view(s *api.Sandbox) *sandboxView {
	origin := cmp.Or(s.Status.Origin, &api.Origin{Template: s.Spec.Template})
	cpus, memory := sizeOf(origin.Machine)
	v := &sandboxView{
		SandboxID:    s.Name,
		TemplateID:   cmp.Or(origin.Built, origin.Template),
		ClientID:     "edera",
		EnvdVersion:  envdVersion,
		State:        e2bState(s),
		StartedAt:    s.Created().UTC().Truncate(time.Millisecond),
		EndAt:        time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		CPUCount:     cpus,
		MemoryMB:     memory,
		Metadata:     s.Spec.Metadata,
		Domain:       t.options.Domain,
		Network:      networkOf(s),
		Name:         s.Spec.Alias,
		Image:        origin.Image,
		Parent:       s.Status.Parent,
		Capabilities: append([]string{}, s.Status.Granted...),
	}
	v.Alias = v.TemplateID
	if v.State == "paused" {
		v.PauseMode = "full"
	}
	if v.Parent != "" {
		v.SnapshotID = s.Spec.Snapshot
	}
	v.Internet = !v.Network.deniesAll()
	v.Status, v.Reason = s.State()
	if deadline, expires := s.Deadline(); expires {
		v.EndAt = deadline.UTC()
	}
	v.Lifecycle.AutoResume = s.Spec.ResumeOnUse
	v.Lifecycle.OnTimeout = "kill"
	if s.Spec.SuspendOnTimeout {
		v.Lifecycle.OnTimeout = "pause"
	}
	return v
}

// access returns the view of a sandbox together with its tokens.
func (t *tenant) access(s *api.Sandbox) *sandboxView {
	v := t.view(s)
	v.EnvdAccessToken = apikey.Token(t.key, s.Name, apikey.Commands)
	v.TrafficAccessToken = apikey.Token(t.key, s.Name, apikey.Ports)
	return v
}

type snapshotView struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`

	SandboxID string    `json:"sandboxID"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	SizeBytes int64     `json:"sizeBytes"`
	Durable   bool      `json:"durable"`
}

func viewSnapshot(s *api.Snapshot) snapshotView {
	stored := s.Status.Stored
	v := snapshotView{
		SnapshotID: s.Name,
		Names:      []string{},
		SandboxID:  s.Spec.Sandbox,
		CreatedAt:  stored.Taken.UTC(),
		SizeBytes:  stored.Bytes,
		Durable:    stored.Reference != "",
	}
	if s.Spec.Alias != "" {
		v.Names = append(v.Names, s.Spec.Alias)
	}
	if s.Spec.TTLSeconds > 0 {
		v.ExpiresAt = s.Status.Since.Add(time.Duration(s.Spec.TTLSeconds) * time.Second).UTC()
	}
	return v
}
