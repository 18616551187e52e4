package state

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// mctl marks the reports that it writes outside the state folder, so that the cache does not take them
// for a step's inputs.
const (
	// ReportHeading begins each report that is an XML file.
	ReportHeading = `<?xml version="1.0" encoding="UTF-8"?>` + "\n<!-- Written by mctl. -->\n"
	reportMarker  = ".mctl-report"
)

// MakeReportDir makes and marks a folder, and those above it, unless it exists.
func MakeReportDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeReportDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(path, reportMarker), nil, 0o644)
}

// IsReport reports whether mctl has made a folder or an XML file as a report.
func IsReport(path string, info fs.FileInfo) bool {
	if info.IsDir() {
		_, err := os.Stat(filepath.Join(path, reportMarker))
		return err == nil
	}
	if !info.Mode().IsRegular() || !strings.HasSuffix(path, ".xml") {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(ReportHeading))))
	return string(start) == ReportHeading
}
