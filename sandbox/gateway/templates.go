package gateway

import (
	"context"

	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

var templateRoutes = map[string]func(call) (any, error){
	"GET /templates":    listTemplates,
	"GET /v2/templates": listTemplates,
}

// templateView is a template in a response. openapi.yaml describes each field.
type templateView struct {
	TemplateID string `json:"templateID"`
	CPUCount   int32  `json:"cpuCount"`
	MemoryMB   int64  `json:"memoryMB"`

	Image        string          `json:"image"`
	Warm         bool            `json:"warm"`
	Capabilities api.GrantPolicy `json:"capabilities"`
	Allowed      api.Allowed     `json:"allowed"`
}

// templates lists the templates that the key can start sandboxes from.
func (t *tenant) templates(ctx context.Context) ([]templateView, error) {
	var list api.SandboxTemplateList
	err := t.backend.List(ctx, t.namespace, &list)
	views := []templateView{}
	for _, template := range list.Items {
		spec := template.Spec
		_, memory := spec.Memory.Bytes()
		views = append(views, templateView{
			TemplateID:   template.Name,
			CPUCount:     max(spec.CPUs, 1),
			MemoryMB:     int64(memory / quantity.MiB),
			Image:        spec.Image,
			Warm:         spec.Warm(),
			Capabilities: spec.Capabilities,
			Allowed:      spec.Allowed,
		})
	}
	return views, err
}

func listTemplates(c call) (any, error) { return c.templates(c.Context()) }

func deleteTemplate(c call) (any, error) { return nil, c.deleteSnapshot(c.Context(), c.id()) }
