// Package usage marks the errors that are the request's fault, and after which nothing was changed.
package usage

import "fmt"

// An Error is such an error. The command ends with exit code 2.
type Error struct{ Err error }

func (e Error) Error() string { return e.Err.Error() }
func (e Error) Unwrap() error { return e.Err }

// Wrap marks err, unless it is nil.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return Error{err}
}

// Errorf is fmt.Errorf for a usage error.
func Errorf(format string, args ...any) error { return Error{fmt.Errorf(format, args...)} }
