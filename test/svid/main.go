// Command svid is a workload with a SPIFFE identity, for the end-to-end tests.
// It uses go-spiffe as any other would. Tests steer it as they do the probe.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx := context.Background()
	source := must(workloadapi.NewX509Source(ctx))
	commands := map[string]func(string) (any, error){
		// The ID, the serial number, and whether it is valid now.
		"svid": func(string) (any, error) {
			svid := must(source.GetX509SVID())
			_, _, err := x509svid.Verify(svid.Certificates, source, x509svid.WithTime(time.Now()))
			return fmt.Sprintf("%v %v %v", svid.ID, svid.Certificates[0].SerialNumber, err == nil), nil
		},
		"token": func(audience string) (any, error) {
			svid, err := workloadapi.FetchJWTSVID(ctx, jwtsvid.Params{Audience: audience})
			if err != nil {
				return nil, err
			}
			return svid.Marshal(), nil
		},
		"validate": func(argument string) (any, error) {
			audience, token, _ := strings.Cut(argument, ",")
			svid, err := workloadapi.ValidateJWTSVID(ctx, token, audience)
			if err != nil {
				return nil, err
			}
			return svid.ID, nil
		},
		"call": func(address string) (any, error) {
			transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: tlsconfig.MTLSClientConfig(source, source, tlsconfig.AuthorizeAny())}
			resp, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address, nil)))
			if err != nil {
				return nil, err
			}
			defer resp.Body.Close()
			return fmt.Sprintf("%v says %s", resp.TLS.PeerCertificates[0].URIs[0], must(io.ReadAll(resp.Body))), nil
		},
	}
	greeter := &http.Server{
		Addr: ":443", TLSConfig: tlsconfig.MTLSServerConfig(source, source, tlsconfig.AuthorizeAny()),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "hello ", r.TLS.PeerCertificates[0].URIs[0])
		}),
	}
	go func() { log.Fatal(greeter.ListenAndServeTLS("", "")) }()
	listener := must(new(net.ListenConfig).Listen(ctx, "tcp", ":80"))
	fmt.Println("serving")
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, argument, _ := strings.Cut(r.URL.Path[1:], "/")
		answer, err := commands[name](argument)
		if err != nil {
			answer = fmt.Sprint("failed: ", err)
		}
		fmt.Fprint(w, answer)
	})))
}
