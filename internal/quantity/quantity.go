// Package quantity reads and prints sizes and CPU counts as Kubernetes writes them.
package quantity

import (
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Bytes is a size.
type Bytes uint64

// Units of size.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const (
	maxBytes = 1024 * TiB
	maxCPUs  = 4096
)

// Kubernetes' parser takes unbounded time on a large exponent, and tenants write
// these values. So only a value that matches plausible is passed to it.
var (
	plausible = regexp.MustCompile(`^\+?[0-9.]{1,20}([A-Za-z]{0,2}|[eE][+-]?[0-9]{1,2})$`)
	bare      = regexp.MustCompile(`^\+?[0-9.]+$`)
)

func parse(s string, limit int64) (resource.Quantity, bool) {
	if !plausible.MatchString(s) {
		return resource.Quantity{}, false
	}
	q, err := resource.ParseQuantity(s)
	return q, err == nil && q.Sign() > 0 && q.CmpInt64(limit) <= 0
}

// ParseBytes reads a size such as 512Mi or 2G. A bare number is MiB.
func ParseBytes(s string) (Bytes, error) {
	text := s
	if bare.MatchString(s) {
		text += "Mi"
	}
	// The lower bound catches 512m, which is half a byte.
	q, ok := parse(text, int64(maxBytes))
	if !ok || q.CmpInt64(int64(MiB)) < 0 {
		return 0, fmt.Errorf("%.40q is not a size between 1Mi and 1Pi, such as 512Mi or 2Gi", s)
	}
	return Bytes(q.Value()), nil
}

// ParseCPUs reads a number of CPUs such as 2 or 1500m, rounded up.
func ParseCPUs(s string) (int, error) {
	q, ok := parse(s, maxCPUs)
	if !ok {
		return 0, fmt.Errorf("%.40q is not a positive number of CPUs, such as 2 or 1500m", s)
	}
	return int(q.Value()), nil
}

// RoundUp rounds b up to a multiple of unit.
func (b Bytes) RoundUp(unit Bytes) Bytes { return (b + unit - 1) / unit * unit }

// RoundDown returns the largest multiple of unit that is not above b.
func (b Bytes) RoundDown(unit Bytes) Bytes { return b / unit * unit }

// Minus returns b minus other, or zero if other is larger.
func (b Bytes) Minus(other Bytes) Bytes { return b - min(b, other) }

// String gives the size in whole MiB, so that the sizes in a message are easy to compare.
func (b Bytes) String() string { return fmt.Sprintf("%d MiB", (b+MiB/2)/MiB) }
