// Package expression takes the place of the engine's in the spec's parser, so that an operator links no CEL.
package expression

// CompileBool accepts any rule. crcache goes on to refuse a watch that has one.
func CompileBool(string, ...string) (any, error) { return nil, nil }
