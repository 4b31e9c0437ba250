package e2e

import (
	"io"
	"os"
	"strconv"
	"testing"
)

// serveZeros sends them to whoever connects, for the rest of the benchmark.
func serveZeros(b *testing.B) (address string) {
	listener := listen(b, nodeAddress+":0")
	zeros := must(os.Open("/dev/zero"))(b)
	b.Cleanup(func() { listener.Close(); zeros.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{zeros}, make([]byte, mib)) // Until the client has enough.
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func (s *samples) work(b *testing.B) {
	subjects, pods := []string{"zone", "runc", "runsc"}, map[string]*pod{}
	for i, options := range [][]podOption{{}, {underRunc}, {underRunsc}} {
		p, _ := runWorkload(b, options...)
		defer p.discard(b)
		pods[subjects[i]] = p
	}
	zeros := serveZeros(b)
	calls := map[string]int{"zone": 50_000, "runc": 50_000, "runsc": 2_000} // A second or more of each.
	for range *rounds {
		for _, subject := range subjects {
			p := pods[subject]
			base := "http://" + p.address(b) + "/"
			rate := func(measure, command string, count int, unit string) {
				s.add(measure, subject, float64(count)/seconds(func() { fetch(b, base+command+"/"+strconv.Itoa(count)) }), unit)
			}
			rate(computing, "spin", 500, "million steps/s")
			rate("System calls", "calls", calls[subject], "/s")
			rate("Small files", "files", 200, "/s")
			s.add("TCP from dom0", subject, must(strconv.ParseFloat(p.ask(b, "drain", zeros), 64))(b)/2/mib, "MiB/s")
			const requests = 200
			s.add("HTTP requests from dom0", subject, requests/seconds(func() {
				for range requests {
					fetch(b, base+"count")
				}
			}), "/s")
		}
	}
}
