package stdio

import (
	"context"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// flood is a zone that always has another chunk.
type flood struct {
	Remote
	chunk int
}

func (f flood) Read(context.Context, agent.Stream, uint64) (*agent.ReadResponse, error) {
	return &agent.ReadResponse{Data: make([]byte, f.chunk)}, nil
}

func TestStalledReaderCostsBoundedMemoryAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, stalled := io.Pipe()
		s := &Streams{outputs: [2]*output{{sink: stalled}}}
		s.closing, s.close = context.WithCancel(t.Context())
		s.files.Push(stalled.Close)
		s.Start(flood{chunk: agent.MaxChunk})
		synctest.Wait()
		before := s.outputs[0].fetched
		if before > 2*agent.MaxChunk {
			t.Errorf("%d bytes were fetched ahead of the reader", before)
		}

		if err := s.Drain(t.Context(), &agent.Exit{StdoutEnd: before + 1}); err != nil || s.outputs[0].fetched <= before {
			t.Errorf("Drain = %v, without the last byte", err)
		}
		synctest.Wait()
		if err := s.Drain(t.Context(), &agent.Exit{StdoutEnd: math.MaxUint64}); err != nil {
			t.Error(err)
		}
		synctest.Wait()
		if held := s.outputs[0].queue.Len(); held > 2*agent.MaxBacklog {
			t.Errorf("a zone that lies about its backlog made us hold %d bytes", held)
		}
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
}

// once is a zone whose process has written one text.
type once struct {
	Remote
	text string
}

func (o once) Read(context.Context, agent.Stream, uint64) (*agent.ReadResponse, error) {
	return &agent.ReadResponse{Data: []byte(o.text), Eof: true}, nil
}

const lastWords = "last words"

// exited returns the streams of a process that has exited, and its unread FIFO.
func exited(t *testing.T) (*Streams, *os.File) {
	path := filepath.Join(t.TempDir(), "stdout")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	s, err := Open(t.Context(), Config{Stdout: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close(); s.Close() })
	s.Start(once{text: lastWords})
	if err := s.Drain(t.Context(), &agent.Exit{StdoutEnd: uint64(len(lastWords))}); err != nil {
		t.Fatal(err)
	}
	return s, reader
}

func wantLastWords(t *testing.T, reader io.Reader) {
	if text, err := io.ReadAll(reader); string(text) != lastWords || err != nil {
		t.Errorf("read %q, %v", text, err)
	}
}

func TestTheFifoIsReadBeforeItsProcessIsGone(t *testing.T) {
	for name, wait := range map[string]func(*Streams){
		"Flush": func(s *Streams) { s.Flush(t.Context()) },
		"Close": func(s *Streams) { s.Close() },
	} {
		s, reader := exited(t)
		returned := make(chan struct{})
		go func() { wait(s); close(returned) }()
		select {
		case <-returned:
			t.Errorf("%s has returned with the output unread", name)
		case <-time.After(100 * time.Millisecond):
		}
		wantLastWords(t, reader)
		<-returned
	}
}

func TestOutputWaitsForAReaderThatRestarts(t *testing.T) {
	s, reader := exited(t)
	reader.Close()
	s.outputs[0].flush(t.Context(), true)
	again, err := os.Open(reader.Name()) // Blocks unless there is a writer.
	if err != nil {
		t.Fatal(err)
	}
	defer again.Close()
	wantLastWords(t, again)
}

func TestBadChunksEndTheStream(t *testing.T) {
	for _, size := range []int{0, agent.MaxChunk + 1} {
		if err := (&output{source: &source{Remote: flood{chunk: size}, ctx: t.Context()}}).fetch(t.Context()); err == nil {
			t.Errorf("a chunk of %d bytes was accepted", size)
		}
	}
}

func TestUnknownSchemeIsNamed(t *testing.T) {
	if _, err := Open(t.Context(), Config{Stdout: "binary:///bin/logger"}); err == nil || !strings.Contains(err.Error(), "binary://") {
		t.Errorf("Open = %v", err)
	}
}
