package registry

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"path/filepath"

	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
)

// A Login has the credentials for one registry. The zero value has none.
type Login auth.Credential

// String keeps the credentials out of logs and errors.
func (Login) String() string { return "(hidden)" }

// GoString is String for the verb %#v.
func (l Login) GoString() string { return l.String() }

// FindLogin returns what this process's Docker configuration has for the registry of a reference.
func FindLogin(ctx context.Context, reference string) (Login, error) {
	repository, err := parse(reference)
	if err != nil {
		return Login{}, err
	}
	login, err := dockerLogin(ctx, repository.Reference.Host())
	return Login(login), err
}

// dockerLogin implements auth.CredentialFunc. It reads the configuration anew each time.
func dockerLogin(ctx context.Context, host string) (auth.Credential, error) {
	path := dockerConfig()
	if path == "" {
		return auth.EmptyCredential, nil
	}
	store, err := credentials.NewStore(path, credentials.StoreOptions{})
	if err != nil {
		return auth.EmptyCredential, fmt.Errorf("read the logins for registries: %w", err)
	}
	login, err := credentials.Credential(store)(ctx, host)
	if err != nil {
		// The library's error quotes a malformed entry, which may be a password.
		return auth.EmptyCredential, fmt.Errorf("the login for %s in %s is malformed, or its helper has failed", host, path)
	}
	return login, nil
}

// dockerConfig returns the path of Docker's configuration, or "" if the user has no home.
func dockerConfig() string {
	if dir := os.Getenv("DOCKER_CONFIG"); dir != "" {
		return filepath.Join(dir, "config.json")
	}
	home := os.Getenv("HOME")
	if home == "" {
		// systemd does not set HOME for a system service.
		account, err := user.LookupId(fmt.Sprint(os.Getuid()))
		if err != nil {
			return ""
		}
		home = account.HomeDir
	}
	return filepath.Join(home, ".docker", "config.json")
}
