package machinefile

import (
	"slices"
)

// A Matrix has the values with which `mctl test` sets variables of the environment.
type Matrix []Axis

// An Axis is one variable of a matrix.
type Axis struct {
	Variable string
	Values   []string
}

const maxLegs = 256

func matrixReader() Reader[Matrix] {
	values := list(checked("a value", checkLabel))
	return anyMap("a map from variables of the environment to their values", &values.shape, func(s scope, n *node) (m Matrix) {
		s.literal = true
		legs := 1
		for _, e := range n.entries {
			axis := Axis{Variable: e.key}
			if e.value.kind != nullNode {
				axis.Values, _ = values.read(s, e.value)
			}
			switch err := checkVariableName(e.key); {
			case err != nil:
				s.addError(e.at, err)
			case e.key == "MCTL_INSTANCE":
				s.addf(e.at, "each leg gets an instance of its own, so the matrix cannot set %s", e.key)
			case len(axis.Values) == 0:
				s.addf(e.at, "the variable has no values; list them, as in [a, b]")
			case len(slices.Compact(slices.Sorted(slices.Values(axis.Values)))) < len(axis.Values):
				s.addf(e.at, "the variable has a value twice")
			case slices.ContainsFunc(axis.Values, func(value string) bool { return nextReference(value) >= 0 }):
				s.addf(e.at, "the values of a matrix are plain text, and cannot hold a reference")
			}
			m, legs = append(m, axis), min(legs*len(axis.Values), maxLegs+1)
		}
		if legs > maxLegs {
			s.addf(&n.place, "the matrix has more than the limit of %d legs", maxLegs)
		}
		return m
	})
}

// ReadMatrix reads only the matrix of the machinefile at path, since the rest may need its variables.
// It returns none if the file has a problem, which Load then reports.
func ReadMatrix(path string) Matrix {
	if l := (&loader{file: path}); l.parse() {
		return l.readMatrix()
	}
	return nil
}

func (l *loader) readMatrix() Matrix {
	n, quiet := l.root.get("matrix"), &loader{file: l.file}
	if n == nil {
		return nil
	}
	if m, _ := matrixReader().read(scope{loader: quiet}, n); len(quiet.problems) == 0 {
		return m
	}
	return nil
}

// Legs returns every combination of the values, each as NAME=VALUE. A variable that has a value in the
// environment has only that one. Without a variable there is one leg, which is empty.
func (m Matrix) Legs(getenv func(string) string) [][]string {
	legs := [][]string{nil}
	for _, axis := range m {
		if value := getenv(axis.Variable); value != "" {
			axis.Values = []string{value}
		}
		var longer [][]string
		for _, leg := range legs {
			for _, value := range axis.Values {
				longer = append(longer, append(slices.Clip(leg), axis.Variable+"="+value))
			}
		}
		legs = longer
	}
	return legs
}

func (m Matrix) has(variable, value string) bool {
	return slices.ContainsFunc(m, func(axis Axis) bool { return axis.Variable == variable && slices.Contains(axis.Values, value) })
}
