package config

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// file is the layout of the configuration file.
type file struct {
	Version           setting `toml:"version"`
	StateDir          setting `toml:"state_dir"`
	RootDir           setting `toml:"root_dir"`
	ContainerdAddress setting `toml:"containerd_address"`
	CRISocket         setting `toml:"cri_socket"`

	Zone struct {
		VirtBackend   setting `toml:"virt_backend"`
		KernelVariant setting `toml:"kernel_variant"`
		KernelDir     setting `toml:"kernel_dir"`
		KernelArgs    *string `toml:"kernel_args"`
		CPU           setting `toml:"cpu"`
		HostCPUs      setting `toml:"host_cpus"`
		TSCMode       setting `toml:"tsc_mode"`
		Memory        setting `toml:"memory"`
		MaxMemory     setting `toml:"max_memory"`
		Disk          setting `toml:"disk"`
		DiskRate      setting `toml:"disk_rate"`
		DiskIOPS      setting `toml:"disk_iops"`
		LinkRate      setting `toml:"link_rate"`
		BootTimeout   setting `toml:"boot_timeout"`
	} `toml:"zone"`

	Pool struct {
		Size        setting `toml:"size"`
		RefillDelay setting `toml:"refill_delay"`
	} `toml:"pool"`

	Sharing struct {
		Enabled setting `toml:"enabled"`
		MinSize setting `toml:"min_size"`
	} `toml:"sharing"`

	Store struct {
		ImageSize setting `toml:"image_size"`
		Reserve   setting `toml:"reserve"`
	} `toml:"store"`

	Identity struct {
		TrustDomain setting `toml:"trust_domain"`
		X509TTL     setting `toml:"x509_ttl"`
		JWTTTL      setting `toml:"jwt_ttl"`
		SPIRESocket setting `toml:"spire_socket"`
	} `toml:"identity"`

	NodeAPI struct {
		Listen        setting `toml:"listen"`
		MetricsListen setting `toml:"metrics_listen"`
		TLSDir        setting `toml:"tls_dir"`
	} `toml:"node_api"`
}

// fileFor returns a file whose keys, when they are decoded, set the fields of c.
func fileFor(c *Config) *file {
	var f file
	f.Version = numberInto(new(string), version)
	f.StateDir = into(&c.StateDir, absolutePath)
	f.RootDir = into(&c.RootDir, absolutePath)
	f.ContainerdAddress = into(&c.ContainerdAddress, absolutePath)
	f.CRISocket = into(&c.CRISocket, optionalPath)

	f.Zone.VirtBackend = into(&c.Zone.Mode, hypervisor.ParseMode)
	f.Zone.KernelVariant = into(&c.Zone.Kernel, ParseKernel)
	f.Zone.KernelDir = into(&c.Zone.KernelDir, absolutePath)
	f.Zone.KernelArgs = &c.Zone.KernelArgs
	f.Zone.CPU = numberInto(&c.Zone.VCPUs, quantity.ParseCPUs)
	f.Zone.HostCPUs = into(&c.Zone.HostCPUs, cpuList)
	f.Zone.TSCMode = into(&c.Zone.NativeTSC, nativeTSC)
	f.Zone.Memory = numberInto(&c.Zone.Memory, ParseZoneMemory)
	f.Zone.MaxMemory = numberInto(&c.Zone.MaxMemory, ParseZoneMemory)
	f.Zone.Disk = numberInto(&c.Zone.Disk, sizeFrom(64*quantity.MiB))
	f.Zone.DiskRate = numberInto(&c.Zone.DiskRate.Bytes, rate)
	f.Zone.DiskIOPS = numberInto(&c.Zone.DiskRate.Requests, iops)
	f.Zone.LinkRate = numberInto(&c.Zone.LinkRate, rate)
	f.Zone.BootTimeout = into(&c.Zone.BootTimeout, duration)

	f.Pool.Size = numberInto(&c.Pool.Size, poolSize)
	f.Pool.RefillDelay = into(&c.Pool.RefillDelay, duration)

	f.Sharing.Enabled = into(&c.Sharing.Enabled, boolean)
	f.Sharing.MinSize = numberInto(&c.Sharing.MinSize, quantity.ParseBytes)

	f.Store.ImageSize = numberInto(&c.Store.ImageSize, sizeFrom(512*quantity.MiB))
	f.Store.Reserve = numberInto(&c.Store.Reserve, quantity.ParseBytes)

	f.Identity.TrustDomain = into(&c.Identity.TrustDomain, trustDomain)
	f.Identity.X509TTL = into(&c.Identity.X509TTL, lifetime)
	f.Identity.JWTTTL = into(&c.Identity.JWTTTL, lifetime)
	f.Identity.SPIRESocket = into(&c.Identity.SPIRESocket, optionalPath)

	f.NodeAPI.Listen = into(&c.NodeAPI.Listen, optionalAddress)
	f.NodeAPI.MetricsListen = into(&c.NodeAPI.MetricsListen, optionalAddress)
	f.NodeAPI.TLSDir = into(&c.NodeAPI.TLSDir, absolutePath)
	return &f
}

// Parse reads a configuration file. An error names the line and the key of the
// first bad value or, if all values are good, of each unknown key.
func Parse(data []byte) (Config, error) {
	if len(data) > maxFile {
		return Config{}, fmt.Errorf("the file is larger than %d bytes", maxFile)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return Config{}, err
	}
	if err := checkCount(text); err != nil {
		return Config{}, err
	}
	c := Default()
	decoder := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields()
	if err := decoder.Decode(fileFor(&c)); err != nil {
		return Config{}, explain(err, text)
	}
	return c, nil
}

// explain adds the line and the key, which the library's errors carry but do not print.
func explain(err error, text []byte) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var errs []error
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			errs = append(errs, fmt.Errorf("line %d: unknown key %q", line, strings.Join(e.Key(), ".")))
		}
		return errors.Join(errs...)
	}
	e, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	message := strings.TrimPrefix(e.Error(), "toml: ")
	// The library's message for a wrong type goes on to name Go types, which mean nothing to a user.
	if rest, ok := strings.CutPrefix(message, "cannot decode TOML "); ok {
		kind, _, _ := strings.Cut(rest, " into ")
		message = "the value cannot be a TOML " + kind
	}
	line, _ := e.Position()
	if len(e.Key()) > 0 {
		return fmt.Errorf("line %d: %s: %s", line, strings.Join(e.Key(), "."), message)
	}
	// The escaped line shows a character that is invisible in an editor, such as a no-break space.
	source := strings.Split(string(text), "\n")[line-1]
	return fmt.Errorf("line %d: %s, in %+.60q", line, message, source)
}

// A setting parses the value of one key and puts the result into a Config.
type setting func(value string) error

// UnmarshalText implements encoding.TextUnmarshaler. The library passes the
// contents of a string, or a number or a boolean as it is written.
func (set setting) UnmarshalText(text []byte) error {
	if err := set(string(text)); err != nil {
		// For a value that is not a string, the library adds the position only to this type of error.
		return unstable.NewParserError(text, "%s", err)
	}
	return nil
}

func into[T any](field *T, parse func(string) (T, error)) setting {
	return func(value string) (err error) {
		*field, err = parse(value)
		return err
	}
}

// numberInto is like into, and also accepts TOML's other spellings of a whole
// number, such as 10_240, 0x200 and 2.0.
func numberInto[T any](field *T, parse func(string) (T, error)) setting {
	return into(field, func(value string) (T, error) {
		value = strings.TrimSuffix(value, ".0")
		n, err := strconv.ParseInt(value, 0, 64)
		if err == nil && strings.ContainsAny(value, "_xob") {
			value = strconv.FormatInt(n, 10)
		}
		return parse(value)
	})
}
