package nodeapi

import (
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/node/v1"
	"github.com/edera-shim/edera/snapshotter/registry"
)

// The settings that both peers share.
const (
	// http2 is the ALPN protocol that gRPC needs.
	http2 = "h2"
	// maxMessage is large enough for all the capabilities that a node needs.
	maxMessage = 64 << 20
	// maxChunk is the most data that we put in one message of Dial.
	maxChunk = 32 << 10
	// window bounds the data that a peer buffers for a stream that is not being read.
	window = 1 << 20
	// connectTimeout bounds the TCP, TLS and HTTP/2 handshakes.
	connectTimeout = time.Minute
	// A peer that has been silent for pingAfter is pinged. If it does not answer
	// within pingTimeout, its connection is closed.
	pingAfter   = 15 * time.Second
	pingTimeout = 45 * time.Second
)

// statusCodes serves generic gRPC tools. Our client reads the kind from the status's Failure.
var statusCodes = map[problem.Kind]codes.Code{
	problem.Invalid:         codes.InvalidArgument,
	problem.Unauthenticated: codes.Unauthenticated,
	problem.Denied:          codes.PermissionDenied,
	problem.NotFound:        codes.NotFound,
	problem.Exists:          codes.AlreadyExists,
	problem.Conflict:        codes.Aborted,
	problem.WrongState:      codes.FailedPrecondition,
	problem.Exhausted:       codes.ResourceExhausted,
	problem.NoSpace:         codes.ResourceExhausted,
	problem.Unsupported:     codes.Unimplemented,
	problem.Unavailable:     codes.Unavailable,
	problem.TimedOut:        codes.DeadlineExceeded,
	problem.Cancelled:       codes.Canceled,
}

// encodeError turns an error of the node into a status that carries its kind.
func encodeError(err error) error {
	if err == nil {
		return nil
	}
	kind := problem.KindOf(err)
	code, ok := statusCodes[kind]
	if !ok {
		code = codes.Internal
	}
	message := strings.ToValidUTF8(err.Error(), "\ufffd")
	result, err := status.New(code, message).WithDetails(&api.Failure{Kind: string(kind)})
	if err != nil {
		return err
	}
	return result.Err()
}

// decodeError returns the node's own error, or nil if err has another source.
func decodeError(err error) error {
	result := status.Convert(err)
	for _, detail := range result.Details() {
		if failure, ok := detail.(*api.Failure); ok && failure.GetKind() != "" {
			return problem.Kind(failure.GetKind()).Errorf("%s", result.Message())
		}
	}
	return nil
}

func encodeName(name Name) *api.Name {
	return &api.Name{Namespace: name.Namespace, Name: name.Name}
}

func decodeName(name *api.Name) Name {
	return Name{Namespace: name.GetNamespace(), Name: name.GetName()}
}

func encodeTime(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

func decodeTime(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

func encodeSaved(saved Saved) *api.SaveResponse {
	return &api.SaveResponse{Cpu: saved.CPU, Taken: encodeTime(saved.Taken), Bytes: saved.Bytes}
}

func decodeSaved(saved *api.SaveResponse) Saved {
	return Saved{Info: Info{CPU: saved.GetCpu()}, Taken: decodeTime(saved.GetTaken()), Bytes: saved.GetBytes()}
}

func encodeClaim(c Claim) *api.ClaimRequest {
	return &api.ClaimRequest{
		Standby: encodeName(c.Standby), Name: c.Name, Hostname: c.Hostname, Labels: c.Labels, Grants: c.Grants,
		SuspendTo: c.SuspendTo, Snapshot: c.Snapshot, Resume: c.Resume, Image: c.Image,
	}
}

func decodeClaim(r *api.ClaimRequest) Claim {
	return Claim{
		Standby: decodeName(r.GetStandby()), Name: r.GetName(), Hostname: r.GetHostname(), Labels: r.GetLabels(),
		Grants: r.GetGrants(), SuspendTo: r.GetSuspendTo(), Snapshot: r.GetSnapshot(), Resume: r.GetResume(),
		Image: r.GetImage(),
	}
}

func encodeTransfer(r Transfer) *api.TransferRequest {
	login := &api.Login{
		Username:     r.Login.Username,
		Password:     r.Login.Password,
		RefreshToken: r.Login.RefreshToken,
		AccessToken:  r.Login.AccessToken,
	}
	return &api.TransferRequest{Snapshot: encodeName(r.Snapshot), Reference: r.Reference, Pull: r.Pull, Login: login}
}

func decodeTransfer(r *api.TransferRequest) Transfer {
	login := registry.Login{
		Username:     r.GetLogin().GetUsername(),
		Password:     r.GetLogin().GetPassword(),
		RefreshToken: r.GetLogin().GetRefreshToken(),
		AccessToken:  r.GetLogin().GetAccessToken(),
	}
	return Transfer{Snapshot: decodeName(r.GetSnapshot()), Reference: r.GetReference(), Pull: r.GetPull(), Login: login}
}

func encodeGrants(g PodGrants) *api.PodGrants {
	return &api.PodGrants{Pod: encodeName(g.Pod), Grants: g.Grants}
}

func decodeGrants(g *api.PodGrants) PodGrants {
	return PodGrants{Pod: decodeName(g.GetPod()), Grants: g.GetGrants()}
}

func encodeShares(shares map[string]Share) map[string]*api.Share {
	encoded := map[string]*api.Share{}
	for name, s := range shares {
		encoded[name] = &api.Share{PrivateBytes: s.Private, SharedBytes: s.Shared}
	}
	return encoded
}

func decodeShares(encoded map[string]*api.Share) map[string]Share {
	shares := map[string]Share{}
	for name, s := range encoded {
		shares[name] = Share{Private: s.GetPrivateBytes(), Shared: s.GetSharedBytes()}
	}
	return shares
}

func encodeDenials(denials []Denial) *api.DenialsResponse {
	response := &api.DenialsResponse{}
	for _, d := range denials {
		response.Denials = append(response.Denials, &api.Denial{
			Kind: d.Kind, Target: d.Target, Reason: d.Reason, Count: d.Count, Last: encodeTime(d.Last),
		})
	}
	return response
}

// decodeDenials never returns nil, which the gateway would send as JSON's null.
func decodeDenials(response *api.DenialsResponse) []Denial {
	denials := []Denial{}
	for _, d := range response.GetDenials() {
		denials = append(denials, Denial{
			Kind:   d.GetKind(),
			Target: d.GetTarget(),
			Reason: d.GetReason(),
			Count:  d.GetCount(),
			Last:   decodeTime(d.GetLast()),
		})
	}
	return denials
}
