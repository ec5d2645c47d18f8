package embedded

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
)

const socketName = "socket"

// socketIn is the socket in a folder.
type socketIn string

// use calls f with an address for the socket. An address holds about 100 bytes, so a long path goes through a descriptor.
func (folder socketIn) use(f func(*net.UnixAddr) error) error {
	const longestAddress = 100
	path := filepath.Join(string(folder), socketName)
	if len(path) > longestAddress {
		opened, err := os.Open(string(folder))
		if err != nil {
			return err
		}
		defer opened.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", opened.Fd(), socketName)
	}
	return f(&net.UnixAddr{Name: path, Net: "unix"})
}

func (folder socketIn) dial() (conn net.Conn, err error) {
	err = folder.use(func(address *net.UnixAddr) error {
		conn, err = net.Dial("unix", address.Name)
		return err
	})
	return conn, err
}

type sharing struct {
	stop    context.CancelFunc
	clients sync.WaitGroup
}

// Share lets other processes that may write to the queue's folder hand their batches to this one.
func (q *Queue) Share() error {
	path := filepath.Join(q.options.Folder, socketName)
	_ = os.Remove(path) // Left by a holder that was killed.
	var listener *net.UnixListener
	err := socketIn(q.options.Folder).use(func(address *net.UnixAddr) (err error) {
		listener, err = net.ListenUnix("unix", address)
		return err
	})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	ctx, stop := context.WithCancel(context.Background())
	shared := &sharing{stop: stop}
	q.sharing = shared
	context.AfterFunc(ctx, func() { listener.Close() })
	shared.clients.Go(func() {
		defer os.Remove(path)
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			shared.clients.Go(func() { q.relay(ctx, client) })
		}
	})
	return nil
}

func (q *Queue) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	inner, err := q.InProcessConn()
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { client.Close() })()
	go func() {
		_, _ = io.Copy(client, inner)
		client.Close()
	}()
	_, _ = io.Copy(inner, client)
	inner.Close()
}

// StopSharing disconnects other processes, so that nothing more is acknowledged to them.
func (q *Queue) StopSharing() {
	if q.sharing != nil {
		q.sharing.stop()
		q.sharing.clients.Wait()
	}
}
