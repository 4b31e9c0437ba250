package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/utils/cpuset"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// formatVersion is the version of the file, and what one without the key has.
const formatVersion = "1"

// keys maps each key of the file to the function that stores its value.
func (c *Config) keys() map[string]func(string) error {
	return map[string]func(string) error{
		"version":             into(new(string), version),
		"state_dir":           into(&c.StateDir, absolutePath),
		"root_dir":            into(&c.RootDir, absolutePath),
		"containerd_address":  into(&c.ContainerdAddress, absolutePath),
		"cri_socket":          into(&c.CRISocket, optionalPath),
		"zone.virt_backend":   into(&c.Zone.Mode, hypervisor.ParseMode),
		"zone.kernel_variant": into(&c.Zone.Kernel, ParseKernel),
		"zone.kernel_dir":     into(&c.Zone.KernelDir, absolutePath),
		"zone.kernel_args":    into(&c.Zone.KernelArgs, func(s string) (string, error) { return s, nil }),
		"zone.cpu":            into(&c.Zone.VCPUs, quantity.ParseCPUs),
		"zone.host_cpus":      into(&c.Zone.HostCPUs, cpuList),
		"zone.tsc_mode":       into(&c.Zone.NativeTSC, nativeTSC),
		"zone.memory":         into(&c.Zone.Memory, ParseZoneMemory),
		"zone.max_memory":     into(&c.Zone.MaxMemory, ParseZoneMemory),
		"zone.disk":           into(&c.Zone.Disk, sizeFrom(64*quantity.MiB)),
		"zone.boot_timeout":   into(&c.Zone.BootTimeout, duration),
		"store.image_size":    into(&c.Store.ImageSize, sizeFrom(512*quantity.MiB)),
		"store.reserve":       into(&c.Store.Reserve, quantity.ParseBytes),

		"pool.size":         into(&c.Pool.Size, poolSize),
		"pool.refill_delay": into(&c.Pool.RefillDelay, duration),

		"sharing.enabled":  into(&c.Sharing.Enabled, boolean),
		"sharing.min_size": into(&c.Sharing.MinSize, quantity.ParseBytes),

		"identity.trust_domain": into(&c.Identity.TrustDomain, trustDomain),
		"identity.x509_ttl":     into(&c.Identity.X509TTL, lifetime),
		"identity.jwt_ttl":      into(&c.Identity.JWTTTL, lifetime),
		"identity.spire_socket": into(&c.Identity.SPIRESocket, optionalPath),

		"node_api.listen":         into(&c.NodeAPI.Listen, optionalAddress),
		"node_api.metrics_listen": into(&c.NodeAPI.MetricsListen, optionalAddress),
		"node_api.tls_dir":        into(&c.NodeAPI.TLSDir, absolutePath),
	}
}

// Parse reads a configuration file. It reports every faulty key by name.
func Parse(text []byte) (Config, error) {
	// Editors on Windows add a byte order mark, and some save UTF-16.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return Config{}, err
	}
	var tree map[string]any
	if err := toml.Unmarshal(text, &tree); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			err = fmt.Errorf("line %d: %w", line, err)
		}
		return Config{}, err
	}
	c := Default()
	if err := apply(c.keys(), "", tree); err != nil {
		return Config{}, err
	}
	return c, nil
}

func apply(keys map[string]func(string) error, prefix string, table map[string]any) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(table)) {
		key, value := prefix+name, table[name]
		if set, ok := keys[key]; ok {
			text, err := scalar(key, value)
			if err == nil {
				err = set(text)
			}
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", key, err))
			}
		} else if inner, ok := value.(map[string]any); ok && isTable(keys, key) {
			errs = append(errs, apply(keys, key+".", inner))
		} else {
			errs = append(errs, fmt.Errorf("unknown key %q", key))
		}
	}
	return errors.Join(errs...)
}

func isTable(keys map[string]func(string) error, name string) bool {
	for key := range keys {
		if strings.HasPrefix(key, name+".") {
			return true
		}
	}
	return false
}

func scalar(key string, value any) (string, error) {
	switch v := value.(type) {
	case string:
		return v, nil
	case bool:
		if strings.HasSuffix(key, ".enabled") {
			return strconv.FormatBool(v), nil
		}
	case int64:
		return strconv.FormatInt(v, 10), nil
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil
	}
	return "", fmt.Errorf("%v is not a string or a number", value)
}

func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(s string) (err error) {
		*field, err = parse(s)
		return err
	}
}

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
	if _, err := netip.ParseAddrPort(s); err != nil && s != "" {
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

// CPUList is a checked list of CPUs, such as "2-7,10". An empty one means all.
type CPUList string

// Numbers returns the CPUs of the list.
func (l CPUList) Numbers() []int {
	set, _ := cpuset.Parse(string(l))
	return set.List()
}

// Within returns how many CPUs the list leaves of a host's.
func (l CPUList) Within(host int) int {
	if l == "" {
		return host
	}
	return min(host, len(l.Numbers()))
}

// The library would spell out a range of any length.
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
	if err == nil && (d < 10*time.Second || d > 24*time.Hour) {
		err = fmt.Errorf("%v is not from 10s to 24h", d)
	}
	return d, err
}

func trustDomain(s string) (string, error) {
	domain, err := spiffeid.TrustDomainFromString(s)
	if err != nil || domain.Name() != s || len(s) > 200 {
		return "", fmt.Errorf("%.60q is not a name in lower case, such as example.org", s)
	}
	return s, nil
}

func sizeFrom(least quantity.Bytes) func(string) (quantity.Bytes, error) {
	return func(s string) (quantity.Bytes, error) {
		size, err := quantity.ParseBytes(s)
		if err == nil && size < least {
			err = fmt.Errorf("%v is below the minimum of %v", size, least)
		}
		return size.RoundUp(quantity.MiB), err
	}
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
