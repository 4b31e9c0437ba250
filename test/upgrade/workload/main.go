// Command workload runs in the pods and sandboxes of the upgrade test, and
// reports over HTTP what they remember, who they are and what they can reach.
//
//	workload serve     serves those reports on port 8080
//	workload notes     prints the file that the server writes
//	workload upstream  runs in dom0, as the servers that a capability leads to
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
	"golang.org/x/sys/unix"
)

const notesFile = "/notes"

func main() {
	var err error
	switch command := strings.Join(os.Args[1:], " "); command {
	case "serve":
		err = serve()
	case "notes":
		err = printNotes()
	case "upstream":
		err = serveUpstream()
	default:
		err = fmt.Errorf("unknown command %q", command)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	state := &counter{process: rand.Text()}
	handle("/health", func(*http.Request) (any, error) { return true, nil })
	handle("/count", func(*http.Request) (any, error) { return state.count() })
	handle("/identity", func(r *http.Request) (any, error) { return identity(r.Context()) })
	handle("/fetch", func(r *http.Request) (any, error) { return fetch(r.Context(), r.FormValue("url")) })
	return http.ListenAndServe(":8080", nil)
}

// handle serves a function's result as JSON.
func handle(path string, answer func(*http.Request) (any, error)) {
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		result, err := answer(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(result) // The client reports a broken answer.
	})
}

// A counter has state in memory and on disk.
type counter struct {
	// process is random, so a process that has started again has another.
	process string

	mu    sync.Mutex
	value int
}

// count raises the counter, appends its value to the file, and returns both.
func (c *counter) count() (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.value++
	notes, err := os.ReadFile(notesFile)
	if err != nil && c.value > 1 {
		return nil, err
	}
	notes = fmt.Appendf(notes, "%d,", c.value)
	return map[string]any{"Process": c.process, "Count": c.value, "Notes": string(notes)}, writeNotes(notes)
}

// writeNotes drops the file from the page cache, so that the next read comes
// from the pod's disk and not from its saved memory.
func writeNotes(notes []byte) error {
	file, err := os.OpenFile(notesFile, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(notes); err != nil {
		return err
	}
	return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
}

func printNotes() error {
	notes, err := os.ReadFile(notesFile)
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(notes)
	return err
}

// identity returns the ID of a new SVID that it has verified, and the trust bundles.
func identity(ctx context.Context) (any, error) {
	fetched, err := workloadapi.FetchX509Context(ctx)
	if err != nil {
		return nil, err
	}
	id, _, err := x509svid.Verify(fetched.DefaultSVID().Certificates, fetched.Bundles)
	if err != nil {
		return nil, err
	}
	jwtBundles, err := workloadapi.FetchJWTBundles(ctx)
	if err != nil {
		return nil, err
	}
	var bundles []interface{ Marshal() ([]byte, error) }
	for _, bundle := range fetched.Bundles.Bundles() {
		bundles = append(bundles, bundle)
	}
	for _, bundle := range jwtBundles.Bundles() {
		bundles = append(bundles, bundle)
	}
	var trust []byte
	for _, bundle := range bundles {
		text, err := bundle.Marshal()
		if err != nil {
			return nil, err
		}
		trust = append(trust, text...)
	}
	return map[string]string{"ID": id.String(), "Trust": string(trust)}, nil
}

// fetch returns the status and body of a URL, or why there is no answer.
func fetch(ctx context.Context, url string) (any, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Sprint("failed: ", err), nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, body), err
}
