package config

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"k8s.io/utils/cpuset"

	"github.com/edera-shim/edera/internal/quantity"
)

// formatVersion is the version of the file's format. A file that gives no version has this one.
const formatVersion = "1"

func version(s string) (string, error) {
	if s != formatVersion {
		return "", fmt.Errorf("this release reads version %s, not %s", formatVersion, s)
	}
	return s, nil
}

func absolutePath(s string) (string, error) {
	if !filepath.IsAbs(s) {
		return "", fmt.Errorf("%q is not an absolute path", s)
	}
	return filepath.Clean(s), nil
}

func optionalPath(s string) (string, error) {
	if s == "" {
		return "", nil
	}
	return absolutePath(s)
}

func optionalAddress(s string) (string, error) {
	if s == "" {
		return "", nil
	}
	if _, err := netip.ParseAddrPort(s); err != nil {
		return "", fmt.Errorf("%.60q is not an address with a port, such as 0.0.0.0:7443", s)
	}
	return s, nil
}

func boolean(s string) (bool, error) {
	if s != "true" && s != "false" {
		return false, fmt.Errorf("%.40q is neither true nor false", s)
	}
	return s == "true", nil
}

func poolSize(s string) (int, error) {
	const most = 256
	n, err := strconv.Atoi(s)
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("%.40q is not a whole number from 0 to %d", s, most)
	}
	return n, nil
}

func nativeTSC(s string) (bool, error) {
	if s != "default" && s != "native" {
		return false, fmt.Errorf("%q is neither default nor native", s)
	}
	return s == "native", nil
}

// CPUList is a validated list of CPUs, such as "2-7,10". An empty list means all CPUs.
type CPUList string

// Numbers returns the CPUs of the list.
func (l CPUList) Numbers() []int {
	set, _ := cpuset.Parse(string(l))
	return set.List()
}

// Within returns how many CPUs zones may use on a host that has the given number.
func (l CPUList) Within(host int) int {
	if l == "" {
		return host
	}
	return min(host, len(l.Numbers()))
}

// shortNumbers limits a CPU's number to four digits, because cpuset.Parse expands a range of any length.
var shortNumbers = regexp.MustCompile(`^(\d{1,4}([-,]\d{1,4})*)?$`)

func cpuList(s string) (CPUList, error) {
	if shortNumbers.MatchString(s) {
		if _, err := cpuset.Parse(s); err == nil {
			return CPUList(s), nil
		}
	}
	return "", fmt.Errorf("%q is not a list of CPUs such as 2-7,10", s)
}

func duration(s string) (time.Duration, error) {
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a duration such as 90s or 2m", s)
	}
	return d, nil
}

func lifetime(s string) (time.Duration, error) {
	d, err := duration(s)
	if err != nil {
		return 0, err
	}
	if d < 10*time.Second || d > 24*time.Hour {
		return 0, fmt.Errorf("%v is not between 10s and 24h", d)
	}
	return d, nil
}

func trustDomain(s string) (string, error) {
	domain, err := spiffeid.TrustDomainFromString(s)
	if err != nil || domain.Name() != s || len(s) > 200 {
		return "", fmt.Errorf("%.60q is not a name in lower case, such as example.org", s)
	}
	return s, nil
}

// sizeFrom returns a parser of sizes that have a minimum. It rounds up to whole MiB.
func sizeFrom(least quantity.Bytes) func(string) (quantity.Bytes, error) {
	return func(s string) (quantity.Bytes, error) {
		size, err := quantity.ParseBytes(s)
		if err != nil {
			return 0, err
		}
		if size < least {
			return 0, fmt.Errorf("%v is below the minimum of %v", size, least)
		}
		return size.RoundUp(quantity.MiB), nil
	}
}

// rate reads a size for each second. Zero means no limit.
func rate(s string) (quantity.Bytes, error) {
	const most = 64 * quantity.GiB
	if s == "0" {
		return 0, nil
	}
	size, err := quantity.ParseBytes(s)
	if err != nil || size > most {
		return 0, fmt.Errorf("%.40q is neither 0 nor a size between 1Mi and 64Gi, such as 256Mi", s)
	}
	return size, nil
}

func iops(s string) (uint64, error) {
	const least, most = 100, 100_000_000
	n, err := strconv.ParseUint(s, 10, 64)
	if err != nil || n != 0 && (n < least || n > most) {
		return 0, fmt.Errorf("%.40q is neither 0 nor a whole number from %d to %d", s, least, most)
	}
	return n, nil
}

// ParseZoneMemory reads the size that a zone boots with.
func ParseZoneMemory(s string) (quantity.Bytes, error) { return sizeFrom(MinZoneMemory)(s) }

// ParseKernel checks the name of a kernel variant, which becomes part of a path.
func ParseKernel(s string) (string, error) {
	if s == "" || len(s) > 63 || strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return "", fmt.Errorf("%.40q is not a name of lower-case letters, digits and dashes", s)
	}
	return s, nil
}
