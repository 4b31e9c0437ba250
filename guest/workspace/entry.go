package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// metadataPrefix begins the extended attributes that hold a file's metadata. Programs for E2B
// may read and write them directly.
const metadataPrefix = "user.e2b."

// owners remembers the names of users and groups, for the length of a call.
type owners map[[2]uint32][2]string

func (o owners) names(stat *syscall.Stat_t) (owner, group string) {
	key := [2]uint32{stat.Uid, stat.Gid}
	if _, ok := o[key]; !ok {
		owner, group = fmt.Sprint(stat.Uid), fmt.Sprint(stat.Gid)
		if u, err := user.LookupId(owner); err == nil {
			owner = u.Username
		}
		if g, err := user.LookupGroupId(group); err == nil {
			group = g.Name
		}
		o[key] = [2]string{valid(owner), valid(group)}
	}
	return o[key][0], o[key][1]
}

func (o owners) describe(path string) (*api.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	e := &api.Entry{
		Name: valid(info.Name()), Path: valid(path), Type: api.FileType_FILE_TYPE_FILE, Size: info.Size(),
		Mode: uint32(info.Mode().Perm()), Permissions: info.Mode().String(), ModifiedTime: timestamppb.New(info.ModTime()),
	}
	e.Owner, e.Group = o.names(info.Sys().(*syscall.Stat_t))
	switch info.Mode().Type() {
	case fs.ModeDir:
		e.Type = api.FileType_FILE_TYPE_DIRECTORY
	case fs.ModeSymlink:
		describeTarget(e, path)
	default:
		e.Metadata = metadata(path)
	}
	return e, nil
}

// describeTarget gives a link's entry the type and the mode of what it leads to. Some of E2B's clients
// drop an entry of any other type, so a link that leads nowhere counts as a file.
func describeTarget(e *api.Entry, link string) {
	target, err := filepath.EvalSymlinks(link)
	if err != nil {
		target, _ = os.Readlink(link) // Empty if it has just gone.
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(link), target)
		}
	}
	e.SymlinkTarget = new(valid(target))
	if info, err := os.Stat(link); err == nil {
		e.Mode = uint32(info.Mode().Perm())
		if info.IsDir() {
			e.Type = api.FileType_FILE_TYPE_DIRECTORY
		}
	}
}

// metadata returns what it can read. ext4 has one block for a file's attributes.
func metadata(path string) map[string]string {
	var names, value [4096]byte
	n, _ := unix.Listxattr(path, names[:])
	values := map[string]string{}
	for name := range strings.SplitSeq(string(names[:max(n, 0)]), "\x00") {
		if key, ours := strings.CutPrefix(name, metadataPrefix); ours {
			n, _ := unix.Getxattr(path, name, value[:])
			values[valid(key)] = valid(string(value[:max(n, 0)]))
		}
	}
	return values
}

func setMetadata(path string, values map[string]string) (err error) {
	for key := range metadata(path) {
		err = errors.Join(err, unix.Removexattr(path, metadataPrefix+key))
	}
	for key, value := range values {
		err = errors.Join(err, unix.Setxattr(path, metadataPrefix+key, []byte(value), 0))
	}
	if err != nil {
		return &fs.PathError{Op: "set the metadata of", Path: path, Err: err}
	}
	return nil
}
