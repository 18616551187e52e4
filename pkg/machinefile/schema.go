package machinefile

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// Schema returns a JSON Schema (draft 7, which editors know best) of the
// machinefile, drawn from the tables that Load reads with. It knows the keys and
// the form of their values, and leaves the rest to Load. It requires no top-level
// key, so that it fits an override too.
func Schema(kinds []StepKind) ([]byte, error) {
	root := labReader(kinds).shape.schema()
	root.Dialect, root.Title = "http://json-schema.org/draft-07/schema#", "mctl machinefile"
	root.PatternProperties = map[string]*jsonSchema{"^" + extensionPrefix: {Description: "Ignored; a place for anchors."}}
	return json.MarshalIndent(root, "", "  ")
}

type jsonSchema struct {
	Dialect           string                 `json:"$schema,omitempty"`
	Title             string                 `json:"title,omitempty"`
	Description       string                 `json:"description,omitempty"`
	Type              []string               `json:"type,omitempty"`
	Enum              []string               `json:"enum,omitempty"`
	Pattern           string                 `json:"pattern,omitempty"`
	Minimum           *int                   `json:"minimum,omitempty"`
	Maximum           *int                   `json:"maximum,omitempty"`
	Required          []string               `json:"required,omitempty"`
	Properties        map[string]*jsonSchema `json:"properties,omitempty"`
	PatternProperties map[string]*jsonSchema `json:"patternProperties,omitempty"`
	Others            any                    `json:"additionalProperties,omitempty"`
	Items             *jsonSchema            `json:"items,omitempty"`
	AnyOf             []*jsonSchema          `json:"anyOf,omitempty"`
}

// schema allows null everywhere, since a key with nothing after it is left at
// its default.
func (s shape) schema() *jsonSchema {
	scalars := []string{"string", "number", "boolean", "null"}
	switch s.form {
	case booleanForm:
		return orText(&jsonSchema{Type: []string{"boolean", "integer"}, Minimum: new(0), Maximum: new(1)}, anyCase(slices.Concat(trueWords, falseWords)))
	case integerForm:
		return orText(&jsonSchema{Type: []string{"integer"}, Minimum: &s.least, Maximum: s.most}, `\+?[0-9]+(\.0)?`)
	case choiceForm:
		return orText(&jsonSchema{Enum: s.choices}, anyCase(s.choices))
	case listForm:
		item := s.item.schema()
		return &jsonSchema{AnyOf: []*jsonSchema{{Type: []string{"array"}, Items: item}, item}}
	case mapOrScalarForm:
		return s.mapSchema(append(scalars, "object"))
	case mapForm:
		return s.mapSchema([]string{"object", "null"})
	}
	return &jsonSchema{Type: scalars}
}

func (s shape) mapSchema(types []string) *jsonSchema {
	m := &jsonSchema{Type: types, Required: s.required}
	if s.item != nil {
		m.Others = s.item.schema()
	}
	if s.keys != nil {
		m.Properties = map[string]*jsonSchema{}
		m.Others = false
	}
	for _, key := range s.keys {
		m.Properties[key.name] = key.shape.schema()
		m.Properties[key.name].Description = key.doc
	}
	return m
}

// orText also allows the value as text, and any text with a reference in it.
func orText(value *jsonSchema, pattern string) *jsonSchema {
	text := &jsonSchema{Type: []string{"string", "null"}, Pattern: `^\s*(` + pattern + `)\s*$|\$\{(env|machine|lab):`}
	return &jsonSchema{AnyOf: []*jsonSchema{value, text}}
}

// anyCase returns a pattern for the words in any letter case. A schema's patterns have no flag for that.
func anyCase(words []string) string {
	bothCases := func(letter string) string { return "[" + letter + strings.ToUpper(letter) + "]" }
	return regexp.MustCompile(`[a-z]`).ReplaceAllStringFunc(strings.Join(words, "|"), bothCases)
}
