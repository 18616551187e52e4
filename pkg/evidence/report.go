package evidence

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// mctl marks the reports that it writes outside the state folder, so that the cache does not take them
// for a step's inputs.
const (
	// ReportHeading begins each report that is an XML file.
	ReportHeading = `<?xml version="1.0" encoding="UTF-8"?>` + "\n<!-- Written by mctl. -->\n"
	// ReportMarker is a file in each report that is a folder.
	ReportMarker = ".mctl-report"
)

// HoldsOnlyReports reports whether path is a report, or a folder with reports and nothing else.
func HoldsOnlyReports(path string, info fs.FileInfo) bool {
	if IsReport(path, info) {
		return true
	}
	if !info.IsDir() {
		return false
	}
	entries, _ := os.ReadDir(path)
	return len(entries) > 0 && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		info, err := entry.Info()
		return err != nil || !HoldsOnlyReports(filepath.Join(path, entry.Name()), info)
	})
}

// IsReport reports whether mctl has made a folder or an XML file as a report.
func IsReport(path string, info fs.FileInfo) bool {
	if info.IsDir() {
		_, err := os.Stat(filepath.Join(path, ReportMarker))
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
