package registry

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"

	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"
)

// maxErrorText bounds what is read of a registry's explanation of a failure.
const maxErrorText = 8 << 10

// request makes one of the calls that the library lacks. resource is a path below the repository, such as
// manifests/TAG. Any answer but a success is an *errcode.ErrorResponse. The caller closes the body.
func (r *Remote) request(ctx context.Context, method, resource string, header http.Header) (*http.Response, error) {
	reference := r.repository.Reference
	target := url.URL{Scheme: "https", Host: reference.Host(), Path: path.Join("/v2", reference.Repository, resource)}
	if r.repository.PlainHTTP {
		target.Scheme = "http"
	}
	action := auth.ActionPull
	if method == http.MethodDelete {
		action = auth.ActionDelete
	}
	ctx = auth.AppendRepositoryScope(ctx, reference, action)
	request, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := r.repository.Client.Do(request)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	defer response.Body.Close()
	var body struct{ Errors errcode.Errors }
	_ = json.NewDecoder(io.LimitReader(response.Body, maxErrorText)).Decode(&body) // The status will do.
	return nil, &errcode.ErrorResponse{
		Method: method, URL: &target, StatusCode: response.StatusCode, Errors: body.Errors,
	}
}

// refused tells a registry that will not do something from one that is down or busy.
func refused(err error) bool {
	switch code := status(err); code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	case http.StatusNotImplemented:
		return true
	default:
		return code/100 == 4 || errors.Is(err, auth.ErrBasicCredentialNotFound)
	}
}

// status returns the HTTP status that has caused an error, or 0.
func status(err error) int {
	if response, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		return response.StatusCode
	}
	return 0
}
