package fakevirt

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"regexp"
	"slices"
	"strings"

	xdr "github.com/davecgh/go-xdr/xdr2"
	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket"
)

// A procedure answers one kind of call. The daemon's lock is held while it runs.
type procedure struct {
	step string // its name, if it changes anything
	run  func(arguments []byte) (reply any, err error)
}

// none stands for arguments or a reply that are empty.
type none struct{}

// An upload is the reply of a procedure that goes on to take a stream, and a
// download that of one that sends one.
type (
	upload   func(chunk []byte)
	download []byte
)

// An untilClose is the reply of a procedure whose work is undone when its client's connection closes.
type untilClose struct {
	reply any
	undo  func()
}

func query[Args, Reply any](handle func(Args) (Reply, error)) procedure {
	return procedure{run: func(data []byte) (any, error) {
		var args Args
		if _, err := xdr.Unmarshal(bytes.NewReader(data), &args); err != nil {
			return nil, err
		}
		return handle(args)
	}}
}

func change[Args, Reply any](handle func(Args) (Reply, error)) procedure {
	p := query(handle)
	p.step = strings.TrimSuffix(reflect.TypeFor[Args]().Name(), "Args")
	return p
}

func constant[Reply any](reply Reply) procedure {
	return query(func(none) (Reply, error) { return reply, nil })
}

func refuse(code libvirt.ErrorNumber, format string, args ...any) error {
	return libvirt.Error{Code: uint32(code), Message: fmt.Sprintf(format, args...)}
}

// A client is one connection, on which mctl makes one call at a time.
type client struct {
	*Daemon
	conn net.Conn
	in   *bufio.Reader
	undo []func()
}

var errDropped = errors.New("the gate dropped the connection")

var ourName = regexp.MustCompile(`mctl-[\w.+-]+`)

// object returns the name that leads a call's arguments, or their XML.
func object(arguments []byte) []byte {
	at := ourName.FindIndex(arguments)
	if at == nil {
		return nil
	}
	// Outside XML, a name follows its length, and what follows it may look like more.
	length := int(binary.BigEndian.Uint32(arguments[at[0]-4:]))
	return arguments[at[0]:min(at[1], at[0]+length)]
}

func (d *Daemon) serveClient(conn net.Conn) {
	c := &client{Daemon: d, conn: conn, in: bufio.NewReader(conn)}
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, undo := range c.undo {
			undo()
		}
	}()
	for {
		call, arguments, err := c.receive()
		if err != nil || c.answer(call, arguments) != nil {
			return
		}
	}
}

func (c *client) answer(call socket.Header, arguments []byte) error {
	if !slices.Contains([]uint32{procLookUpDomain, procDomainState, procNICStats}, call.Procedure) {
		c.calls.Add(1)
	}
	p, known := c.procedures[call.Procedure]
	if call.Program == qemuProgram && call.Procedure == procMonitor {
		p = query(c.monitor)
	} else if !known || call.Program != remoteProgram {
		return c.fail(call, refuse(libvirt.ErrRPC, "fakevirt lacks procedure %d of program %#x", call.Procedure, call.Program))
	}
	var step string
	if p.step != "" {
		step = strings.TrimSpace(p.step + " " + string(object(arguments)))
	}
	var reply any
	c.dawdle()
	err := c.step(step, func() (err error) {
		reply, err = p.run(arguments)
		if r, is := reply.(untilClose); is && err == nil {
			reply, c.undo = r.reply, append(c.undo, r.undo)
		}
		return err
	})
	if errors.Is(err, errDropped) {
		return err
	} else if err != nil {
		return c.fail(call, err)
	}
	switch reply := reply.(type) {
	case upload:
		return c.takeStream(call, step, reply)
	case download:
		return c.giveStream(call, reply)
	}
	return c.reply(call, socket.StatusOK, reply)
}

// step does work under the daemon's lock and, if it has a name, through the gate.
func (d *Daemon) step(name string, work func() error) error {
	if name != "" && !d.pass(Step{Name: name}) {
		return errDropped
	}
	d.mu.Lock()
	err := work()
	d.mu.Unlock()
	if name != "" && !d.pass(Step{Name: name, Done: true, Failed: err != nil}) {
		return errDropped
	}
	return err
}

func (c *client) takeStream(call socket.Header, step string, write upload) error {
	err := c.reply(call, socket.StatusOK, none{})
	for err == nil {
		var packet socket.Header
		var chunk []byte
		if packet, chunk, err = c.receive(); err != nil {
			break
		}
		if packet.Status != socket.StatusContinue {
			return c.send(call, socket.Stream, socket.StatusOK, nil)
		}
		err = c.step(step+" data", func() error {
			write(chunk)
			return nil
		})
	}
	return err
}

func (c *client) giveStream(call socket.Header, data download) error {
	err := c.reply(call, socket.StatusOK, none{})
	for chunk := range slices.Chunk(data, 256<<10) {
		err = errors.Join(err, c.send(call, socket.Stream, socket.StatusContinue, chunk))
	}
	return errors.Join(err, c.send(call, socket.Stream, socket.StatusContinue, nil))
}

func (c *client) fail(call socket.Header, err error) error {
	e, ok := errors.AsType[libvirt.Error](err)
	if !ok { // only parsing fails otherwise
		e = libvirt.Error{Code: uint32(libvirt.ErrXMLError), Message: err.Error()}
	}
	return c.reply(call, socket.StatusError, struct {
		Code, Domain uint32
		Message      libvirt.OptString
		Level        libvirt.ErrorLevel
	}{Code: e.Code, Message: libvirt.OptString{e.Message}, Level: libvirt.ErrError})
}

func (c *client) reply(call socket.Header, status uint32, value any) error {
	var body bytes.Buffer
	if _, err := xdr.Marshal(&body, value); err != nil {
		return err
	}
	return c.send(call, socket.Reply, status, body.Bytes())
}

// A frame leads every packet. Its Length counts itself too.
type frame struct {
	Length uint32
	socket.Header
}

func (c *client) send(call socket.Header, kind, status uint32, body []byte) error {
	call.Type, call.Status = kind, status
	packet, err := binary.Append(nil, binary.BigEndian, frame{uint32(binary.Size(frame{}) + len(body)), call})
	if err == nil {
		_, err = c.conn.Write(append(packet, body...))
	}
	return err
}

func (c *client) receive() (socket.Header, []byte, error) {
	var f frame
	if err := binary.Read(c.in, binary.BigEndian, &f); err != nil {
		return f.Header, nil, err
	}
	body := make([]byte, int(f.Length)-binary.Size(f))
	_, err := io.ReadFull(c.in, body)
	return f.Header, body, err
}
