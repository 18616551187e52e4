package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"mctl/pkg/testenv"
)

func TestEnsuringAgainKeepsTheHelperAndItsConnections(t *testing.T) {
	t.Parallel()
	f := startForwarding(t)
	pid, conn := helperPid(t, f.dir), dial(t, f.port.Host)
	check(t, f.ensure(t))
	if helperPid(t, f.dir) != pid || !echoes(conn, "still here") {
		t.Error("the helper was disturbed")
	}
}

func TestEnsuringAtOnceStartsOneHelper(t *testing.T) {
	t.Parallel()
	f := newForwarding(t)
	serveTCP(t, f.guest, answerAtEOF)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if err := f.ensure(t); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	f.wantServing(t)
}

func TestAHelperWithAnotherConfigurationIsReplaced(t *testing.T) {
	t.Parallel()
	f := startForwarding(t)
	oldPid, oldPort := helperPid(t, f.dir), f.port
	f.port = freePort(t, f.port.Protocol, f.port.Guest)
	check(t, f.ensure(t))
	f.wantServing(t)
	check(t, CheckFree(oldPort))
	if !hasExited(oldPid) {
		t.Error("the old helper still runs")
	}
}

func TestStopLeavesNoProcessPortOrFile(t *testing.T) {
	t.Parallel()
	f := startForwarding(t)
	pid := helperPid(t, f.dir)
	dial(t, f.port.Host)
	if !Running(f.dir, testName) {
		t.Error("not running before Stop")
	}
	check(t, Stop(t.Context(), f.dir, testName))
	check(t, CheckFree(f.port))
	_, err := statOf(pid)
	if left, _ := os.ReadDir(f.dir); err == nil || len(left) > 0 || Running(f.dir, testName) {
		t.Errorf("the process exists: %t; files: %v", err == nil, left)
	}
}

func TestStopWithoutAHelperDoesNothing(t *testing.T) {
	t.Parallel()
	dir := runtimeDir(t)
	check(t, Stop(t.Context(), dir, testName))
	check(t, Stop(t.Context(), filepath.Join(dir, "missing"), testName))
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("made %v", left)
	}
}

func TestEnsuringNothingStopsTheHelper(t *testing.T) {
	t.Parallel()
	f := startForwarding(t)
	check(t, EnsureForwarder(t.Context(), f.dir, testName, "machine web of the lab in /labs/shop", nil, f.guest.Addr(), nil))
	check(t, CheckFree(f.port))
}

func TestAKilledHelperIsReplaced(t *testing.T) {
	t.Parallel()
	f := startForwarding(t)
	pid := helperPid(t, f.dir)
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	eventually(t, "the helper is dead", func() bool { return hasExited(pid) })
	if Running(f.dir, testName) {
		t.Error("a stale socket counts as running")
	}
	check(t, f.ensure(t))
	f.wantServing(t)
}

func TestAStuckHelperIsKilled(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	f := startForwarding(t)
	pid := helperPid(t, f.dir)
	check(t, syscall.Kill(pid, syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil)
	check(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := Stop(ctx, f.dir, testName); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a cancelled Stop gives %v", err)
	}
	check(t, f.ensure(t))
	f.wantServing(t)
	if !hasExited(pid) {
		t.Error("the stuck helper is still there")
	}
}

func TestAHelperExitsWhenItsSocketIsRemoved(t *testing.T) {
	t.Parallel()
	f := startForwarding(t)
	pid := helperPid(t, f.dir)
	check(t, os.RemoveAll(f.dir))
	eventually(t, "the helper exits", func() bool { return hasExited(pid) })
	check(t, CheckFree(f.port))
}

func TestASuccessorWaitsForThePortOfAHelperThatLostItsSocket(t *testing.T) {
	t.Parallel()
	f := startForwarding(t)
	pid := helperPid(t, f.dir)
	check(t, os.RemoveAll(f.dir))
	check(t, f.ensure(t))
	eventually(t, "the old helper exits", func() bool { return hasExited(pid) })
	f.wantServing(t)
	if !Running(f.dir, testName) {
		t.Error("the old helper took the new one's socket with it")
	}
}

func TestAHelperOutlivesItsStarterAndHoldsNothingOfIt(t *testing.T) {
	t.Parallel()
	dir := runtimeDir(t)
	r, w, err := os.Pipe()
	check(t, err)
	defer r.Close()
	starter := exec.Command(os.Args[0], starterCommand, dir, filepath.Join(dir, "net"))
	starter.Stdout, starter.Stderr, starter.ExtraFiles = w, w, []*os.File{w, w, w}
	err = starter.Run()
	w.Close()
	check(t, r.SetReadDeadline(time.Now().Add(longEnough)))
	if said, readErr := io.ReadAll(r); err != nil || readErr != nil {
		t.Fatalf("the starter: %v, %s; reading to the end of its output: %v", err, said, readErr)
	}

	pid := helperPid(t, dir)
	stat, err := statOf(pid)
	check(t, err)
	if cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid)); cwd != "/" || stat.Session != pid {
		t.Errorf("helper %d is in %s and in session %d", pid, cwd, stat.Session)
	}
	check(t, Stop(t.Context(), dir, testName))
	if !hasExited(pid) {
		t.Error("Stop returned before the helper had exited")
	}
}

func TestUnfitFoldersAndNamesAreRefused(t *testing.T) {
	t.Parallel()
	dir := runtimeDir(t)
	segments := []string{filepath.Join(dir, "net")}
	long := filepath.Join(dir, strings.Repeat("x", 100))
	wantError(t, ensureSwitch(t.Context(), dir, "../up", segments), "cannot name a helper")
	wantError(t, ensureSwitch(t.Context(), long, testName, segments), "longer than")
	wantError(t, ensureSwitch(t.Context(), dir, testName, []string{long}), "longer than")
	check(t, os.Chmod(dir, 0o777))
	wantError(t, ensureSwitch(t.Context(), dir, testName, segments), "other users can write")
}
