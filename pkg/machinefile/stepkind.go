package machinefile

// This file is what a kind of step needs to read its own keys. Package step has the kinds.

// An Action is the settings of a step, as its kind has read them.
type Action interface {
	// Identity returns what tells an unnamed step from others of its kind. paths gives the text for
	// paths that move with the lab. Records have a digest of the result, so its form must not change.
	Identity(paths func(...string) string) []string
}

// A Kind is what the machinefile's rules need to know of a kind of step.
type Kind struct {
	// Key is the one that says what the step does, such as "shell".
	Key string
	// InGuests says that the step runs in each machine by itself, so that it may be serial or parallel.
	// For another, NotSerial is the advice to a user who asks for that.
	InGuests  bool
	NotSerial string
	// ChangesHost says that the step is there for what it does on the host. It is never cached, and
	// may make the files of later steps.
	ChangesHost bool
	// OnlyInTests keeps the step out of provision.
	OnlyInTests bool
}

// A Targeted action names its machines itself, so that its step takes no hosts. With no target it is for all.
type Targeted interface {
	Targets() []string
}

// A StepKind is a Kind with the reader of its settings.
type StepKind struct {
	Kind
	key Key[stepSpec]
}

// NewStepKind returns a kind whose key has that description in the schema.
func NewStepKind[A Action](kind Kind, doc string, settings Reader[A]) StepKind {
	return StepKind{kind, field(kind.Key, doc, settings, func(s *stepSpec, action A) { s.Kind, s.Action = kind, action })}
}

// Object reads a map with fixed keys over its defaults.
func Object[T any](defaults T, keys ...Key[T]) Reader[T] {
	return object(func(*node) T { return defaults }, keys...)
}

// Field returns a key, with its description for the schema.
func Field[T, V any](name, doc string, value Reader[V], set func(*T, V)) Key[T] {
	return field(name, doc, value, set)
}

// Checked reports an error of check at the map that was read.
func (r Reader[V]) Checked(check func(value V, hasKey func(string) bool) error) Reader[V] {
	return refine(r, func(s scope, n *node, value V) V {
		if err := check(value, n.hasKey); err != nil {
			s.addError(&n.place, err)
		}
		return value
	})
}

// Command reads text for a shell. noun completes "expected ...".
func Command(noun string) Reader[string] { return checked(noun, checkCommand) }

// Line reads one line of text. noun completes "expected ...".
func Line(noun string) Reader[string] { return checked(noun, checkLabel) }

// Parsed reads text that parse understands. noun completes "expected ...".
func Parsed[V any](noun string, parse func(string) (V, error)) Reader[V] { return scalar(noun, parse) }

// Arguments reads a list of a program's arguments.
func Arguments() Reader[[]string] { return list(checked("an argument", checkArgument)) }

// FilePath reads the path of a file on the host, which has to be there before any machine boots.
func FilePath() Reader[string] { return filePath(stepFile) }

// FileOrFolderPath is FilePath for what may also be a folder.
func FileOrFolderPath() Reader[string] { return filePath(stepFileOrFolder) }

// Boolean reads true or false.
func Boolean() Reader[bool] { return boolean() }

// Requiring reports the keys that a map lacks.
func (r Reader[V]) Requiring(keys ...string) Reader[V] { return requiring(r, keys...) }

// Abbreviated lets a scalar stand for a map with that one key.
func (r Reader[V]) Abbreviated(key string) Reader[V] { return abbreviated(key, r) }
