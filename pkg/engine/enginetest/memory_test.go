package enginetest

import (
	"testing"

	"mctl/pkg/engine"
)

func TestTheEngineInMemoryConforms(t *testing.T) {
	Run(t, func(t *testing.T) engine.Engine { return NewMemory(t) })
}
