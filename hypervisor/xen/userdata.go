package xen

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/hypervisor"
)

// userdataDir is where libxl keeps some files for each domain. Tests point it at another directory.
var userdataDir = "/var/lib/xen"

// userdataName matches the name of such a file, which is userdata-USE.DOMID.UUID.KIND.
// USE is "d" for data, "n" for data that is being written, and "l" for a lock.
var userdataName = regexp.MustCompile(`^userdata-[dnl]\.\d+\.([0-9a-f-]{36})\.`)

// CollectFiles removes libxl's files about those of our domains that no longer exist. libxl
// removes them when it destroys a domain, so they stay after a reboot or a power cut.
func CollectFiles(open func() (hypervisor.Hypervisor, error)) error {
	// libxl writes the files after it has made the domain. So they are listed first, and the domains second.
	files, err := filesByDomain()
	if len(files) == 0 {
		return err
	}
	h, err := open()
	if err != nil {
		return err
	}
	defer h.Close()
	for id, paths := range files {
		_, failure := h.Lookup(id)
		if errdefs.IsNotFound(failure) {
			failure = removeIfOurs(paths)
		}
		err = errors.Join(err, failure)
	}
	return err
}

func filesByDomain() (map[uuid.UUID][]string, error) {
	entries, err := os.ReadDir(userdataDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	files := map[uuid.UUID][]string{}
	for _, entry := range entries {
		match := userdataName.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		if id, err := uuid.Parse(match[1]); err == nil {
			files[id] = append(files[id], filepath.Join(userdataDir, entry.Name()))
		}
	}
	return files, err
}

// removeIfOurs removes the files of one domain, unless one of them shows that another program
// has made it. libxl does not flush them, so after a power cut they may show nothing.
func removeIfOurs(paths []string) (err error) {
	for _, path := range paths {
		if name := domainNameIn(path); name != "" && !strings.HasPrefix(name, "edera-") {
			return nil
		}
	}
	for _, path := range paths {
		if failure := os.Remove(path); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// domainNameIn returns the name in a domain's configuration, or "" if the file holds none.
func domainNameIn(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	var config struct {
		Info struct{ Name string } `json:"c_info"`
	}
	// A decoder stops at the end of the value, before the zero byte that libxl appends.
	_ = json.NewDecoder(f).Decode(&config)
	return config.Info.Name
}
