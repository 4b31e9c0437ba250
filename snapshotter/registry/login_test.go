package registry

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/user"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

// logIn gives the test a Docker configuration with one entry.
func logIn(t *testing.T, host, entry string) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	config := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte(entry)))
	assert.Check(t, os.WriteFile(dir+"/config.json", []byte(config), 0o600))
}

func TestConfigurationIsFoundWithoutHome(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", "")
	t.Setenv("HOME", "/elsewhere")
	assert.Equal(t, "the path with HOME", dockerConfig(), "/elsewhere/.docker/config.json")
	t.Setenv("HOME", "")
	account := assert.Must(user.LookupId(fmt.Sprint(os.Getuid())))(t)
	assert.Equal(t, "the path without", dockerConfig(), account.HomeDir+"/.docker/config.json")
}

func TestLoginIsForOneRegistryAndNeverPrinted(t *testing.T) {
	logIn(t, "registry.test", "agent:secret")
	login := assert.Must(FindLogin(t.Context(), "registry.test/a:b"))(t)
	assert.Equal(t, "the password", login.Password, "secret")
	assert.Equal(t, "the login for another", assert.Must(FindLogin(t.Context(), "other.test/a:b"))(t), Login{})

	logIn(t, "registry.test", "secret")
	_, err := FindLogin(t.Context(), "registry.test/a:b")
	assert.Fails(t, err, "malformed")
	if text := fmt.Sprintf("%v %+[1]v %#[1]v %v", struct{ Login Login }{login}, err); strings.Contains(text, "secret") {
		t.Errorf("the password is in %s", text)
	}
}

func TestGivenLoginComesBeforeDockers(t *testing.T) {
	passwords := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, ok := r.BasicAuth(); ok {
			passwords <- password
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	// The fake registry has taken the place of the network.
	defer func(fake http.RoundTripper) { http.DefaultTransport = fake }(http.DefaultTransport)
	http.DefaultTransport = server.Client().Transport
	host := server.Listener.Addr().String()
	logIn(t, host, "agent:own")
	for want, login := range map[string]Login{"own": {}, "given": {Username: "agent", Password: "given"}} {
		assert.Check(t, assert.Must(OpenAs(host+"/a:b", login))(t).Delete(t.Context(), nil))
		assert.Equal(t, "the password that was sent", <-passwords, want)
	}
}
