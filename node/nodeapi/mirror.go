package nodeapi

import (
	"context"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host/consult"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/node/v1"
	"github.com/edera-shim/edera/shim/identity/trust"
)

// Member is a node of a cluster.
type Member interface {
	Node
	// Mirror replaces what the node has of the cluster. sent is a moment, on the node's own
	// clock, at which the caller was making the call.
	Mirror(ctx context.Context, m Mirror, sent time.Time) (Mirrored, error)
	// Consult passes the questions of the node's shims to answer, until ctx ends or another call replaces this one.
	Consult(ctx context.Context, answer consult.Answerer) error
}

// Mirror is all that one node may have of its cluster.
type Mirror struct {
	capability.File
	// Absent names the capabilities that the node's pods want, and that the cluster lacks.
	Absent []Name
	// Lease is how long the node may use the capabilities without another Mirror.
	Lease    time.Duration
	Declared []Declaration
	// Revoked lists grants that the pods of sandboxes must lose.
	Revoked []PodGrants
	// Membership is nil if the node is to keep the one that it has.
	Membership *trust.Membership
}

// Declaration has the grants that a Pod's annotation names now.
type Declaration struct {
	PodGrants
	UID string
}

// Mirrored is the answer of a node that has stored a Mirror.
type Mirrored struct {
	Info
	// PVH is true if the node can run PVH zones.
	PVH bool
	// InForce has the UIDs of the pods whose Declaration is in force.
	InForce []string
	Behind  []Lag
	// Signer is nil if the node does not sign SVIDs itself.
	Signer *trust.Signer
}

// Lag names a pod that has not yet applied what its node has stored.
type Lag struct {
	Pod Name
	// Failure is empty if the pod is only slow.
	Failure string
}

// Mirror calls the method of that name of a Member.
func (c Client) Mirror(ctx context.Context, m Mirror) (Mirrored, error) {
	request, err := encodeMirror(m)
	if err != nil {
		return Mirrored{}, err
	}
	response, err := call(ctx, c, api.NodeClient.Mirror, request)
	return decodeMirrored(response), err
}

func (h handlers) Mirror(ctx context.Context, r *api.MirrorRequest) (*api.MirrorResponse, error) {
	m, err := decodeMirror(r)
	if err != nil {
		return nil, err
	}
	mirrored, err := h.node.Mirror(ctx, m, openedAt(ctx))
	return encodeMirrored(mirrored), err
}

// each converts the elements of a list.
func each[From, To any](list []From, convert func(From) To) (converted []To) {
	for _, element := range list {
		converted = append(converted, convert(element))
	}
	return converted
}

func encodeMirror(m Mirror) (*api.MirrorRequest, error) {
	r := &api.MirrorRequest{
		Absent:  each(m.Absent, encodeName),
		Lease:   durationpb.New(m.Lease),
		Revoked: each(m.Revoked, encodeGrants),
	}
	for _, c := range m.Capabilities {
		spec, err := json.Marshal(c.Spec)
		if err != nil {
			return nil, problem.Invalid.Errorf("encode the capability %v: %w", c.Name, err)
		}
		r.Capabilities = append(r.Capabilities, &api.Capability{Name: encodeName(c.Name), Spec: spec})
	}
	for _, secret := range m.Secrets {
		r.Secrets = append(r.Secrets, &api.Secret{Name: encodeName(secret.Name), Data: secret.Data})
	}
	for _, d := range m.Declared {
		r.Declared = append(r.Declared, &api.Declaration{Pod: encodeName(d.Pod), Uid: d.UID, Grants: d.Grants})
	}
	if s := m.Membership; s != nil {
		r.Membership = &api.Membership{
			Domain: s.Domain, Root: s.Root, Certificate: s.Certificate, JwtKeys: each(s.JWTKeys, encodeJWTKey),
		}
	}
	return r, nil
}

func decodeMirror(r *api.MirrorRequest) (Mirror, error) {
	m := Mirror{
		Absent:  each(r.GetAbsent(), decodeName),
		Lease:   r.GetLease().AsDuration(),
		Revoked: each(r.GetRevoked(), decodeGrants),
	}
	for _, encoded := range r.GetCapabilities() {
		c := capability.Capability{Name: decodeName(encoded.GetName())}
		if err := json.Unmarshal(encoded.GetSpec(), &c.Spec); err != nil {
			return Mirror{}, problem.Invalid.Errorf("decode the capability %v: %w", c.Name, err)
		}
		m.Capabilities = append(m.Capabilities, c)
	}
	for _, secret := range r.GetSecrets() {
		m.Secrets = append(m.Secrets, capability.Secret{Name: decodeName(secret.GetName()), Data: secret.GetData()})
	}
	for _, d := range r.GetDeclared() {
		m.Declared = append(m.Declared, Declaration{PodGrants{decodeName(d.GetPod()), d.GetGrants()}, d.GetUid()})
	}
	if s := r.GetMembership(); s != nil {
		m.Membership = &trust.Membership{
			Domain:      s.GetDomain(),
			Root:        s.GetRoot(),
			Certificate: s.GetCertificate(),
			JWTKeys:     each(s.GetJwtKeys(), decodeJWTKey),
		}
	}
	return m, nil
}

func encodeMirrored(m Mirrored) *api.MirrorResponse {
	r := &api.MirrorResponse{Cpu: m.CPU, Pvh: m.PVH, InForce: m.InForce}
	for _, lag := range m.Behind {
		r.Behind = append(r.Behind, &api.Lag{Pod: encodeName(lag.Pod), Failure: lag.Failure})
	}
	if s := m.Signer; s != nil {
		r.Signer = &api.Signer{Domain: s.Domain, Certificate: s.Certificate, JwtKey: encodeJWTKey(s.JWTKey)}
	}
	return r
}

func decodeMirrored(r *api.MirrorResponse) Mirrored {
	m := Mirrored{Info: Info{CPU: r.GetCpu()}, PVH: r.GetPvh(), InForce: r.GetInForce()}
	for _, lag := range r.GetBehind() {
		m.Behind = append(m.Behind, Lag{Pod: decodeName(lag.GetPod()), Failure: lag.GetFailure()})
	}
	if s := r.GetSigner(); s != nil {
		m.Signer = &trust.Signer{
			Domain: s.GetDomain(), Certificate: s.GetCertificate(), JWTKey: decodeJWTKey(s.GetJwtKey()),
		}
	}
	return m
}

func encodeJWTKey(k trust.JWTKey) *api.JWTKey { return &api.JWTKey{Id: k.ID, PublicKey: k.PublicKey} }

func decodeJWTKey(k *api.JWTKey) trust.JWTKey {
	return trust.JWTKey{ID: k.GetId(), PublicKey: k.GetPublicKey()}
}
