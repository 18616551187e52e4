package network

import (
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
)

func TestTheGuestAnswersAfterTheClientHasFinished(t *testing.T) {
	t.Parallel()
	if !echoes(dial(t, startForwarding(t).port.Host), strings.Repeat("bulk", 1<<20)) {
		t.Error("the data did not come back whole")
	}
}

func TestTheClientSendsAfterTheGuestHasFinished(t *testing.T) {
	t.Parallel()
	f, heard := newForwarding(t), make(chan string, 1)
	serveTCP(t, f.guest, func(conn net.Conn) {
		_ = conn.(*net.TCPConn).CloseWrite()
		data, _ := io.ReadAll(conn)
		heard <- string(data)
	})
	check(t, f.ensure(t))
	conn := dial(t, f.port.Host)
	_, err := io.ReadAll(conn)
	check(t, err)
	_, err = io.WriteString(conn, "last words")
	check(t, errors.Join(err, conn.CloseWrite()))
	if got := <-heard; got != "last words" {
		t.Errorf("the guest heard %q", got)
	}
}

func TestAResetReachesTheClientAsOne(t *testing.T) {
	t.Parallel()
	f := newForwarding(t)
	serveTCP(t, f.guest, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		tcpStream{conn.(*net.TCPConn)}.abort()
	})
	check(t, f.ensure(t))
	conn := dial(t, f.port.Host)
	_, err := conn.Write([]byte{0})
	check(t, err)
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v", err)
	}
}

func TestThePortIsHeldAndWorksAgainAfterTheGuestReboots(t *testing.T) {
	t.Parallel()
	f := newForwarding(t)
	shutDown := serveTCP(t, f.guest, answerAtEOF)
	check(t, f.ensure(t))
	f.wantServing(t)
	shutDown()
	if reaches(f.port.Host) {
		t.Error("a guest that is down answers")
	}
	wantError(t, CheckFree(f.port), "the port forwarder of machine web of the lab in /labs/shop")
	serveTCP(t, f.guest, answerAtEOF)
	f.wantServing(t)
}
