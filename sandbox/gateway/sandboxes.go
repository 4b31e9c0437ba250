package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	defaultTemplate = "base"
	defaultTimeout  = 300
	maxTimeout      = 30 * 24 * 3600
	idLength        = 20
	// maxSettings bounds the text of a sandbox's environment and metadata together.
	maxSettings = 64 << 10
	// saveTimeout bounds the wait for a snapshot, including its push.
	saveTimeout = time.Hour
)

// createRequest is the body of POST /sandboxes.
type createRequest struct {
	TemplateID      string            `json:"templateID"`
	Timeout         *int32            `json:"timeout"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	AllowInternetAccess *bool   `json:"allow_internet_access"`
	Network             network `json:"network"`
	// Secure has no effect, because every sandbox requires its token.
	Secure       bool  `json:"secure"`
	IAM          any   `json:"iam"`
	MCP          any   `json:"mcp"`
	VolumeMounts []any `json:"volumeMounts"`

	Name             string   `json:"name"`
	Image            string   `json:"image"`
	CPUCount         int32    `json:"cpuCount"`
	Memory           api.Size `json:"memory"`
	Capabilities     []string `json:"capabilities"`
	RenewOnUse       bool     `json:"renewOnUse"`
	WakeAfterTimeout bool     `json:"wakeAfterTimeout"`
}

func isFalse(b *bool) bool { return b != nil && !*b }

var errWithoutMemory = unsupported("pausing or resuming without memory",
	"a suspended sandbox always keeps its processes")

func (r *createRequest) check() error {
	switch {
	case r.IAM != nil:
		return unsupported("iam", "each sandbox has a SPIFFE identity, at SPIFFE_ENDPOINT_SOCKET")
	case r.MCP != nil:
		return unsupported("mcp", "run MCP servers as commands")
	case len(r.VolumeMounts) > 0:
		return unsupported("volumeMounts", "use files, or a snapshot")
	case isFalse(r.AutoPauseMemory):
		return errWithoutMemory
	case r.AutoResume.Enabled && !r.AutoPause:
		return problem.Invalid.Errorf("autoResume needs autoPause")
	case r.WakeAfterTimeout && !r.AutoPause:
		return problem.Invalid.Errorf("wakeAfterTimeout needs autoPause")
	}
	return nil
}

func checkText(env, metadata map[string]string) error {
	size := 0
	for _, pairs := range []map[string]string{env, metadata} {
		for key, value := range pairs {
			size += len(key) + len(value) + 8
		}
	}
	if fault := api.CheckEnv("envVars", env); fault != nil {
		return problem.Invalid.Errorf("%w", fault)
	} else if size > maxSettings {
		return problem.Invalid.Errorf("envVars and metadata have %d bytes, and may have %d", size, maxSettings)
	}
	return nil
}

// seconds checks an optional duration of a request. A given 0 becomes 1, since a spec takes 0 to mean no limit.
func seconds(field string, given *int32, otherwise int32) (int32, error) {
	if given == nil {
		return otherwise, nil
	}
	if *given < 0 || *given > maxTimeout {
		return 0, problem.Invalid.Errorf("%s must be from 0 to %d seconds", field, maxTimeout)
	}
	return max(*given, 1), nil
}

// newObject returns the metadata of a new resource. Its name is a DNS label that nobody can guess.
func (t *tenant) newObject() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: t.namespace,
		Name:      strings.ToLower(rand.Text()[:idLength]),
		Labels:    map[string]string{api.KeyLabel: t.key.Name},
	}
}

// create starts a sandbox and waits until it runs. If the client goes away meanwhile,
// the sandbox stays until its timeout.
func (t *tenant) create(ctx context.Context, r createRequest) (*api.Sandbox, error) {
	s, err := t.beginCreate(ctx, r)
	if err != nil {
		return nil, err
	}
	return t.awaitCreate(ctx, s)
}

// beginCreate asks for a sandbox, which the engine starts whether or not anybody waits for it.
func (t *tenant) beginCreate(ctx context.Context, r createRequest) (*api.Sandbox, error) {
	return t.createAs(ctx, t.newObject(), r)
}

// createAs is beginCreate for a sandbox whose ID the caller has chosen.
func (t *tenant) createAs(ctx context.Context, object metav1.ObjectMeta, r createRequest) (*api.Sandbox, error) {
	spec, err := t.planSandbox(ctx, r)
	if err != nil {
		return nil, err
	}
	s := &api.Sandbox{ObjectMeta: object, Spec: spec}
	if err := t.checkName(ctx, s); err != nil {
		return nil, err
	}
	s.MarkCreated()
	if err := t.createWithin(ctx, s, 1); err != nil {
		return nil, err
	}
	return s, t.settleName(ctx, s)
}

// planSandbox checks a request against its template, and returns the spec of its sandbox.
func (t *tenant) planSandbox(ctx context.Context, r createRequest) (spec api.SandboxSpec, err error) {
	if err := r.check(); err != nil {
		return spec, err
	}
	choice := api.Choice{Image: r.Image, CPUs: r.CPUCount, Memory: r.Memory}
	source, template, err := t.source(ctx, cmp.Or(r.TemplateID, defaultTemplate), choice)
	if err != nil {
		return spec, err
	}
	settings := api.Settings{
		Env:                 r.EnvVars,
		StartTimeoutSeconds: int32(t.options.StartTimeout.Seconds()),
		SuspendOnTimeout:    r.AutoPause,
		WakeAfterTimeout:    r.WakeAfterTimeout,
		ResumeOnUse:         r.AutoResume.Enabled,
		RenewOnUse:          r.AutoResume.Enabled || r.RenewOnUse,
		Public:              len(template.Spec.PublicPorts) > 0 && !isFalse(r.Network.AllowPublicTraffic),
	}
	if settings.Metadata, err = t.inheritMetadata(ctx, source, r.Metadata); err != nil {
		return spec, err
	}
	if err := checkText(settings.Env, settings.Metadata); err != nil {
		return spec, err
	}
	settings.TimeoutSeconds, err = seconds("timeout", r.Timeout, cmp.Or(template.Spec.TimeoutSeconds, defaultTimeout))
	if err != nil {
		return spec, err
	}
	if err := t.setNetwork(ctx, &settings, template, r.Network, r.AllowInternetAccess); err != nil {
		return spec, err
	}
	if err := t.addGrants(ctx, &settings, template, r.Capabilities); err != nil {
		return spec, err
	}
	if source.Template != "" && !settings.WithoutDefaults {
		if err := t.checkGrants(ctx, template, template.Spec.Capabilities.Default); err != nil {
			return spec, err
		}
	}
	return api.SandboxSpec{Source: source, Settings: settings, Choice: choice, Alias: r.Name}, nil
}

// inheritMetadata adds a new sandbox's own metadata to that of its snapshot, if it starts from one.
func (t *tenant) inheritMetadata(
	ctx context.Context, source api.Source, own map[string]string,
) (map[string]string, error) {
	if source.Snapshot == "" {
		return own, nil
	}
	snapshot, err := resource.Get[api.Snapshot](ctx, t.backend, t.namespace, source.Snapshot)
	if err != nil {
		return nil, err
	}
	return merged(snapshot.Spec.Metadata, own), nil
}

// merged returns the pairs of two maps. Those of the second replace those of the first.
func merged(inherited, own map[string]string) map[string]string {
	if len(own) == 0 {
		return inherited
	}
	pairs := map[string]string{}
	maps.Copy(pairs, inherited)
	maps.Copy(pairs, own)
	return pairs
}

// awaitCreate waits until a new sandbox runs. One that cannot start is deleted.
func (t *tenant) awaitCreate(ctx context.Context, s *api.Sandbox) (*api.Sandbox, error) {
	id := s.Name // A failed reload in await may clear s.
	// Wait a minute longer than the engine does, because its timeout has a better message.
	err := t.await(ctx, s, t.options.StartTimeout+time.Minute, func() bool { return started(s) })
	if err != nil && ctx.Err() == nil {
		endErr := t.withdraw(ctx, id, "it could not start: "+err.Error())
		return nil, errors.Join(problem.KindOf(err).Errorf("the sandbox could not start: %w", err), endErr)
	}
	return s, err
}

// withdraw ends a sandbox that has never been handed out, even if the client has gone.
func (t *tenant) withdraw(ctx context.Context, id, cause string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	for {
		s, err := resource.Get[api.Sandbox](ctx, t.backend, t.namespace, id)
		if err != nil || api.EndOf(s) != "" {
			return problem.NotFound.Ignore(err)
		}
		if err := engine.End(ctx, t.backend, s, cause); !problem.Conflict.Is(err) {
			return err
		}
	}
}

func started(s *api.Sandbox) bool {
	return !slices.Contains([]api.Phase{"", api.Pending, api.Failed}, s.Status.Phase)
}
