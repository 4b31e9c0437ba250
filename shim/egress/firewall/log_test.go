package firewall

import (
	"encoding/hex"
	"fmt"
	"testing"
)

const (
	udp4 = "4600002400000000401100000a000001cb00710901010101c3500035"
	tcp6 = "6000000000140640fd00000000000000000000000000000120010db8000000000000000000000009c35001bb"
)

func TestParseAnyPartOfAPacket(t *testing.T) {
	packets := map[string]string{udp4: "{ udp 10.0.0.1 203.0.113.9 53}", tcp6: "{ tcp fd00::1 2001:db8::9 443}"}
	for text, want := range packets {
		data, _ := hex.DecodeString(text)
		for n := range len(data) + 1 {
			var p Packet
			p.parse(data[:n])
			if n == len(data) && fmt.Sprint(p) != want || n < len(data) && p.Port != 0 {
				t.Errorf("%d bytes of %s give %v", n, want, p)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{udp4, tcp6} {
		data, _ := hex.DecodeString(text)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var p Packet
		p.parse(data)
		if p.Protocol == "" || p.Port != 0 && !p.Destination.IsValid() {
			t.Errorf("got %v", p)
		}
	})
}
