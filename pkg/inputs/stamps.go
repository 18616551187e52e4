package inputs

// ForgetStamps makes a set fit for another host, on which its stamps say nothing.
func (s Set) ForgetStamps() {
	for label, file := range s.Files {
		file.Stamp = 0
		s.Files[label] = file
	}
	if s.Trace == nil {
		return
	}
	for label, seen := range s.Trace.Paths {
		seen.Stamp = 0
		s.Trace.Paths[label] = seen
	}
}
