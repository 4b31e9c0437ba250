package network

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// ownTables begins the name of each nftables table that the shim makes.
const ownTables = "edera-"

// hostHooks are where rules assume that the pod's sockets are in this namespace. A zone's packets are
// forwarded, so they would miss the rules at input and output, and be misled by those at prerouting.
var hostHooks = []uint32{unix.NF_INET_PRE_ROUTING, unix.NF_INET_LOCAL_IN, unix.NF_INET_LOCAL_OUT}

// meshes has what each mesh puts in the names of its chains, in upper case.
var meshes = []struct{ mark, name string }{
	{"ISTIO", "Istio"},
	{"PROXY_INIT_", "Linkerd"},
	{"KUMA_MESH", "Kuma"},
	{"CONSUL_", "Consul"},
}

// foreignRules are firewall rules that another program has put into a pod's namespace, and that
// cannot do their job for a zone.
type foreignRules struct {
	table string
	// names includes the names of the table's chains.
	names []byte
}

func (f *foreignRules) refusal() error {
	names := bytes.ToUpper(f.names)
	for _, mesh := range meshes {
		if bytes.Contains(names, []byte(mesh.mark)) {
			return fmt.Errorf("use a sidecar that an init container sets up, or keep the pod out of the mesh: %w",
				unsupported("the redirect of %s's CNI plugin, in %s,", mesh.name, f.table))
		}
	}
	return unsupported("a firewall or redirect that the node puts into the pod's namespace, as in %s,", f.table)
}

// findForeignRules inspects the calling thread's namespace, which must also be that of conn.
// It returns nil if there are none.
func findForeignRules(conn *nftables.Conn) (*foreignRules, error) {
	found, err := findInNftables(conn)
	if found != nil || err != nil {
		return found, err
	}
	for _, family := range legacyFamilies {
		if found, err := family.find(); found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

// findInNftables also finds the rules of iptables-nft.
func findInNftables(conn *nftables.Conn) (*foreignRules, error) {
	tables, err := conn.ListTables()
	if err != nil {
		return nil, fmt.Errorf("list the tables of nftables: %w", err)
	}
	routed := []nftables.TableFamily{nftables.TableFamilyIPv4, nftables.TableFamilyIPv6, nftables.TableFamilyINet}
	for _, table := range tables {
		if strings.HasPrefix(table.Name, ownTables) || !slices.Contains(routed, table.Family) {
			continue
		}
		if found, err := findInTable(conn, table); found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

func findInTable(conn *nftables.Conn, table *nftables.Table) (*foreignRules, error) {
	chains, err := conn.ListChainsOfTableFamily(table.Family)
	if err != nil {
		return nil, fmt.Errorf("list the chains of nftables: %w", err)
	}
	chains = slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Table.Name != table.Name })
	acts := func(c *nftables.Chain) bool {
		if c.Hooknum == nil || !slices.Contains(hostHooks, uint32(*c.Hooknum)) {
			return false
		}
		// The library fails on a rule that it cannot decode, which is a rule all the same.
		rules, err := conn.GetRules(table, c)
		return err != nil || len(rules) > 0 || c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
	}
	if !slices.ContainsFunc(chains, acts) {
		return nil, nil
	}
	found := &foreignRules{table: "the table " + table.Name + " of nftables", names: []byte(table.Name)}
	for _, c := range chains {
		found.names = fmt.Append(found.names, " ", c.Name)
	}
	return found, nil
}

// A legacyFamily leads to the tables of iptables-legacy for IPv4 or IPv6.
type legacyFamily struct {
	program, list string
	domain, level int
}

var legacyFamilies = []legacyFamily{
	{"iptables-legacy", "ip_tables_names", unix.AF_INET, unix.SOL_IP},
	{"ip6tables-legacy", "ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6},
}

// These are from linux/netfilter_ipv4/ip_tables.h, and are the same for IPv6.
const (
	getInfo, getEntries = 64, 65
	// A struct ipt_get_entries has a name, a size, and then the entries.
	sizeStart, entriesStart = 32, 40
)

// legacyInfo is a struct ipt_getinfo.
type legacyInfo struct {
	Name       [32]byte
	ValidHooks uint32
	// First and Policy have the offsets of each built-in chain's first entry and of its last.
	First, Policy [unix.NF_INET_NUMHOOKS]uint32
	Entries, Size uint32
}

func (f legacyFamily) find() (*foreignRules, error) {
	// Asking for a table would create it, so only those that exist are asked for.
	list, err := os.ReadFile("/proc/thread-self/net/" + f.list)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil // The kernel has not loaded the module.
	}
	if err != nil {
		return nil, err
	}
	for name := range strings.FieldsSeq(string(list)) {
		table := "the table " + name + " of " + f.program
		entries, err := f.entriesIfActive(name)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", table, err)
		}
		if entries != nil {
			return &foreignRules{table: table, names: entries}, nil
		}
	}
	return nil, nil
}

// entriesIfActive returns the bytes of a table, or nil if it has no rule at one of hostHooks.
func (f legacyFamily) entriesIfActive(name string) ([]byte, error) {
	socket, err := unix.Socket(f.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	var info legacyInfo
	copy(info.Name[:], name)
	if err := getsockopt(socket, f.level, getInfo, unsafe.Pointer(&info), uint32(unsafe.Sizeof(info))); err != nil {
		return nil, err
	}
	hasRules := func(hook uint32) bool {
		return info.ValidHooks&(1<<hook) != 0 && info.First[hook] != info.Policy[hook]
	}
	if !slices.ContainsFunc(hostHooks, hasRules) {
		return nil, nil
	}
	entries := make([]byte, entriesStart+info.Size)
	copy(entries, info.Name[:])
	binary.NativeEndian.PutUint32(entries[sizeStart:], info.Size)
	// This fails if the table has just changed. The entries serve only to name the mesh.
	_ = getsockopt(socket, f.level, getEntries, unsafe.Pointer(&entries[0]), uint32(len(entries)))
	return entries, nil
}

// getsockopt reads an option whose value also carries the request, for which package unix has no call.
func getsockopt(socket, level, option int, value unsafe.Pointer, size uint32) error {
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT,
		uintptr(socket), uintptr(level), uintptr(option), uintptr(value), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return os.NewSyscallError("getsockopt", errno)
	}
	return nil
}
