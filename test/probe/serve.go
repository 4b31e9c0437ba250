package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const mib, pageWords = 1 << 20, 512

// workload is a process with state worth saving. Tests steer it over HTTP, which
// is much quicker in the emulator than an exec: GET /COMMAND/ARGUMENT.
type workload struct {
	counter atomic.Int64
	heap    []uint64
	// kept is memory of the kinds that are not plain heap.
	kept      [][]byte
	loopback  [2]net.Conn
	outside   atomic.Value
	datagrams net.Conn
	restores  atomic.Int64
}

func serve() {
	w := &workload{}
	commands := map[string]func(string) any{
		"count":  func(string) any { return w.counter.Add(1) },
		"now":    func(string) any { return time.Now().Unix() },
		"print":  func(text string) any { return must(fmt.Println(text)) },
		"read":   func(path string) any { return readOrError("/" + path) },
		"write":  write,
		"remove": func(name string) any { return os.Remove("/" + name) },
		"exit":   func(status string) any { time.AfterFunc(time.Second, func() { os.Exit(number(status)) }); return "" },
		"fill":   w.fill, "sum": w.sum, "populate": w.populate, "dirty": w.dirty, "free": w.free, "threads": threads,
		"keep": w.keep, "kept": w.checkKept, "connect": w.connect, "connections": w.connections,
		"fetch": fetch, "download": download, "downloaded": downloaded, "drain": drain, "lookup": lookup, "smuggle": smuggle, "chatter": chatter,
		"nanos": func(string) any { return time.Now().UnixNano() }, "pair": w.pair, "paired": w.paired,
		"hangup": func(address string) any { return connectOften(address, false) },
		"hoard":  func(address string) any { return connectOften(address, true) },
		"spin":   spin, "calls": calls, "files": files,
		"restores": func(string) any { return w.restores.Load() },
	}
	w.watchRestores()
	listener := must(net.Listen("tcp", ":80")) //nolint:noctx // It lasts as long as the program.
	fmt.Println("serving")
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		name, argument, _ := strings.Cut(r.URL.Path[1:], "/")
		fmt.Fprint(out, commands[name](argument))
	})))
}

func number(text string) int { return must(strconv.Atoi(text)) }

func readOrError(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(string(text))
}

// write takes NAME=TEXT, and does not sync.
func write(argument string) any {
	name, text, _ := strings.Cut(argument, "=")
	return os.WriteFile("/"+name, []byte(text), 0o644)
}

func mmap(size, flags int) []byte {
	return must(syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|flags))
}

// fill makes a heap of that many MiB that neither compresses nor repeats.
func (w *workload) fill(size string) any {
	memory := mmap(number(size)*mib, syscall.MAP_PRIVATE)
	w.heap = unsafe.Slice((*uint64)(unsafe.Pointer(&memory[0])), len(memory)/8)
	var sum uint64
	for i, x := 0, uint64(time.Now().UnixNano()); i < len(w.heap); i++ {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
		w.heap[i], sum = x, sum*31+x
	}
	return sum
}

// sum covers that many MiB of the heap, or all of it.
func (w *workload) sum(size string) any {
	var sum uint64
	heap := w.heap
	if size != "" {
		heap = heap[:number(size)*mib/8]
	}
	for _, x := range heap {
		sum = sum*31 + x
	}
	return sum
}

// populate maps all of the heap for reading, in one call.
func (w *workload) populate(string) any {
	return unix.Madvise(unsafe.Slice((*byte)(unsafe.Pointer(&w.heap[0])), 8*len(w.heap)), unix.MADV_POPULATE_READ)
}

// dirty writes to every hundredth page of the heap, or to one in that many.
func (w *workload) dirty(every string) any {
	for i := 0; i < len(w.heap); i += number(cmp.Or(every, "100")) * pageWords {
		w.heap[i]++
	}
	return "done"
}

func (w *workload) free(string) any {
	heap := w.heap
	w.heap = nil
	return syscall.Munmap(unsafe.Slice((*byte)(unsafe.Pointer(&heap[0])), len(heap)*8))
}

// threads has that many threads alive at once, and then ends them.
func threads(count string) any {
	var started, ended sync.WaitGroup
	started.Add(number(count))
	for range number(count) {
		ended.Go(func() {
			runtime.LockOSThread()
			started.Done()
			started.Wait()
		})
	}
	ended.Wait()
	return count
}

// keep fills shared and locked memory, and some that a pipe holds on to. The
// kernel keeps trying to page that out, and falls short.
func (w *workload) keep(text string) any {
	w.kept = [][]byte{mmap(mib, syscall.MAP_SHARED), mmap(mib, syscall.MAP_PRIVATE|syscall.MAP_LOCKED), mmap(mib, syscall.MAP_PRIVATE)}
	for _, memory := range w.kept {
		copy(memory, strings.Repeat(text, mib))
	}
	var pipe [2]int
	must(0, syscall.Pipe(pipe[:]))
	must(unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, mib))
	must(unix.Vmsplice(pipe[1], []unix.Iovec{{Base: &w.kept[2][0], Len: mib}}, 0))
	return w.checkKept(text)
}

func (w *workload) checkKept(text string) any {
	want := strings.Repeat(text, mib)[:mib]
	return fmt.Sprint(string(w.kept[0]) == want, string(w.kept[1]) == want)
}

// connect makes a connection over loopback, and one to an address, from which
// it then waits for a line.
func (w *workload) connect(address string) any {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))              //nolint:noctx // On loopback.
	w.loopback[0] = must(net.Dial("tcp", listener.Addr().String())) //nolint:noctx // On loopback.
	w.loopback[1] = must(listener.Accept())
	outside := must((&net.Dialer{KeepAlive: -1}).Dial("tcp", address))
	w.outside.Store("waiting")
	go func() {
		if line, err := bufio.NewReader(outside).ReadString('\n'); err != nil {
			w.outside.Store("failed")
		} else {
			w.outside.Store(strings.TrimSpace(line))
		}
	}()
	return w.connections("")
}

func (w *workload) connections(string) any {
	echo := make([]byte, must(io.WriteString(w.loopback[0], "works")))
	must(io.ReadFull(w.loopback[1], echo))
	return fmt.Sprintf("loopback %s, outside %s", echo, w.outside.Load())
}

// watchRestores counts the times that the runtime says so.
func (w *workload) watchRestores() {
	fd := must(syscall.InotifyInit1(syscall.IN_NONBLOCK))
	if _, err := syscall.InotifyAddWatch(fd, "/run/edera/restored", syscall.IN_CLOSE_WRITE); err != nil {
		return // Under another runtime.
	}
	go func() {
		for events := os.NewFile(uintptr(fd), "inotify"); ; w.restores.Add(1) {
			must(events.Read(make([]byte, 4096)))
		}
	}()
}
