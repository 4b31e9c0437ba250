package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const (
	// uploadRoute takes the archive of a build's COPY step. Its URL has a token in place of the key.
	uploadRoute = "PUT /templates/{id}/files/{hash}"
	uploadTime  = time.Hour
)

func uploadToken(key *api.APIKey, template, hash, expires string) string {
	return apikey.Token(key, fmt.Sprintf("%q %q %q", template, hash, expires), "upload")
}

// waitingBuild returns a build of this key's that waits for the files of a template.
func (t *tenant) waitingBuild(ctx context.Context, id, hash string) (*api.Build, error) {
	if !api.IsArchiveName(hash) {
		return nil, problem.Invalid.Errorf("%.80q is not a hash of 64 hexadecimal digits", hash)
	}
	name, _ := t.splitName(id)
	builds, err := t.buildsOf(ctx, name)
	if i := slices.IndexFunc(builds, func(b api.Build) bool { return owns(t.key, &b) && b.Spec.Recipe == nil }); i >= 0 {
		return &builds[i], nil
	}
	return nil, cmp.Or(err, problem.NotFound.Errorf("no build of the template %.140q is waiting for files", name))
}

func getUploadURL(c call) (any, error) {
	hash := c.PathValue("hash")
	b, err := c.waitingBuild(c.Context(), c.id(), hash)
	if err != nil {
		return nil, err
	}
	// The holder is made now, since E2B's clients show the error of this request and not that of the upload.
	if _, err := c.provideHolder(c.Context(), b); err != nil {
		return nil, err
	}
	expires := strconv.FormatInt(time.Now().Add(uploadTime).Unix(), 10)
	query := url.Values{"expires": {expires}, "token": {uploadToken(c.key, b.Spec.Alias, hash, expires)}}
	link := urlOf(c.Request) + "/templates/" + b.Spec.Alias + "/files/" + hash + "?" + query.Encode()
	return created{map[string]any{"present": false, "url": link}}, nil
}

// provideHolder returns the sandbox that holds the files of a key's builds, and creates it if necessary.
func (t *tenant) provideHolder(ctx context.Context, b *api.Build) (*api.Sandbox, error) {
	for {
		holder, err := resource.Get[api.Sandbox](ctx, t.backend, t.namespace, b.Holder())
		switch {
		case problem.NotFound.Is(err):
			err = problem.Exists.Ignore(t.createHolder(ctx, b))
		case err != nil:
		case !api.OfBuild(holder):
			err = problem.Exists.Errorf("the sandbox %q is in the way of the key's builds", holder.Name)
		case api.EndOf(holder) != "" || holder.Status.Phase == api.Failed:
			err = cmp.Or(t.destroy(ctx, holder), ctx.Err())
		default:
			return holder, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

func (t *tenant) createHolder(ctx context.Context, b *api.Build) error {
	templates, err := t.builders(ctx)
	if err != nil {
		return err
	}
	return t.createWithin(ctx, &api.Sandbox{
		ObjectMeta: b.Part(b.Holder()),
		Spec: api.SandboxSpec{
			Source:   api.Source{Template: templates[0].Name},
			Settings: api.Settings{WithoutDefaults: true, StartTimeoutSeconds: int32(t.options.StartTimeout.Seconds())},
		},
	}, 1)
}

func (g *Gateway) serveUpload(w http.ResponseWriter, r *http.Request) {
	expires, token := r.URL.Query().Get("expires"), r.URL.Query().Get("token")
	t, err := g.check(r.Context(), token, func(key *api.APIKey) bool {
		end, _ := strconv.ParseInt(expires, 10, 64) // A malformed time has passed.
		wanted := uploadToken(key, r.PathValue("id"), r.PathValue("hash"), expires)
		return apikey.Equal(token, wanted) && time.Now().Unix() <= end
	})
	if err == nil {
		defer t.leave()
		t.byToken = true
		err = t.storeArchive(w, r)
		t.audit(r.Context(), act{uploadRoute, r.URL.Path, outcomeOf(err), r.RemoteAddr})
	}
	if err != nil {
		writeError(w, r, err)
	}
}

// storeArchive puts the body of a request into the holder. A build never sees a part of an archive.
func (t *tenant) storeArchive(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	b, err := t.waitingBuild(ctx, r.PathValue("id"), r.PathValue("hash"))
	if err != nil {
		return err
	}
	archive, err := t.plainArchive(w, r)
	if err != nil {
		return err
	}
	holder, err := t.provideHolder(ctx, b)
	if err != nil {
		return err
	}
	if holder.Spec.Suspended {
		holder, err = resource.Change(ctx, t.backend, t.namespace, holder.Name, func(s *api.Sandbox) error {
			s.Spec.Suspended = false // A drain has suspended it.
			return nil
		})
	}
	if err == nil {
		err = t.await(ctx, holder, t.options.StartTimeout+time.Minute, func() bool { return running(holder) })
	}
	if err != nil {
		return fmt.Errorf("the sandbox for the build's files could not start: %w", err)
	}
	client := engine.Workspace(t.backend.Node, holder)
	client.User = "root"
	move := &wire.MoveRequest{Source: engine.ArchivePath(rand.Text()), Destination: engine.ArchivePath(r.PathValue("hash"))}
	if _, err := workspace.Upload(ctx, client, &wire.UploadRequest{Path: move.GetSource()}, archive); err != nil {
		return err
	}
	_, err = workspace.Call(ctx, client, wire.Move, move)
	return err
}

// plainArchive returns a request's body without its compression. E2B's clients do not say whether they have used any.
func (t *tenant) plainArchive(w http.ResponseWriter, r *http.Request) (io.Reader, error) {
	if r.ContentLength > t.maxUpload() {
		return nil, &http.MaxBytesError{Limit: t.maxUpload()}
	}
	body := bufio.NewReader(http.MaxBytesReader(w, r.Body, t.maxUpload()))
	if magic, _ := body.Peek(2); string(magic) != "\x1f\x8b" {
		return body, nil
	}
	return t.gunzip(w, body)
}
