package model

// A Secret is a value that must stay out of what CI uploads.
type Secret struct {
	// Name is that of a variable that holds the value. It is empty if none is known.
	Name  string `json:"name"`
	Value string `json:"value"`
}
