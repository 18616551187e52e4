package machinefile

import (
	"math"
	"strconv"
	"strings"

	"mctl/pkg/model"
)

func varsReader() Reader[model.Vars] { return anyMap("a map of variables", nil, scope.vars) }

func (s scope) vars(n *node) model.Vars {
	values := make(model.Vars, len(n.entries))
	for _, e := range n.entries {
		s.variable = e.key
		values[e.key] = s.data(e.value)
	}
	return values
}

func (s scope) data(n *node) any {
	switch n.kind {
	case mapNode:
		return map[string]any(s.vars(n))
	case listNode:
		values := make([]any, len(n.items))
		for i, item := range n.items {
			values[i] = s.data(item)
		}
		return values
	case scalarNode:
		text, whole, _ := s.expand(n)
		if n.quoted || text == "" || text != n.text && !whole {
			return text
		}
		return inferType(text)
	}
	return nil
}

// inferType gives unquoted text its type. A number is one only if writing it out
// again gives the same text, so that 1.10 and 0755 reach Ansible as typed.
func inferType(text string) any {
	switch text {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON":
		return true
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return false
	}
	if isNull(text) {
		return nil
	}
	if strings.Trim(text, "-.0123456789") != "" {
		return text
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(n, 10) == text {
		return n
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		written := strconv.FormatFloat(f, 'f', -1, 64)
		if f == math.Trunc(f) {
			written += ".0"
		}
		if written == text {
			return f
		}
	}
	return text
}
