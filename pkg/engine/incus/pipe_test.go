package incus

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestThePipeWorksWithEachProgramThatAGuestMayHave(t *testing.T) {
	for guest, programs := range map[string]map[string]string{
		"python3": {"python3": "/usr/bin/python3"}, "bash": {"bash": "bash", "cat": "cat"}, "nc": {"nc": "busybox"},
	} {
		t.Run(guest, func(t *testing.T) {
			bin := t.TempDir()
			for name, program := range programs {
				path, err := exec.LookPath(program)
				if err == nil {
					err = os.Symlink(path, filepath.Join(bin, name))
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			server, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			_, port, _ := net.SplitHostPort(server.Addr().String())
			text := strings.Repeat("\x00\xff\r\n", 100_000)
			go func() {
				if conn, err := server.Accept(); err == nil {
					_, _ = io.CopyN(conn, conn, int64(len(text)))
					conn.Close()
				}
			}()
			run := func() ([]byte, error) {
				pipe := exec.Command("/bin/sh", "-c", pipeScript, "pipe", "127.0.0.1", port, pipePython)
				pipe.Env = []string{"PATH=" + bin}
				input, _ := pipe.StdinPipe() // which stays open, as an SSH client's does
				go func() { _, _ = io.WriteString(input, text) }()
				return pipe.Output()
			}
			if back, err := run(); string(back) != text {
				t.Errorf("%d of %d bytes came back: %v", len(back), len(text), err)
			}
			server.Close()
			if _, err := run(); err == nil {
				t.Error("it passes although the port is closed")
			}
		})
	}
}
