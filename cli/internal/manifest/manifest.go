// Package manifest reads Kubernetes objects from YAML or JSON files.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"os"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

const maxFileBytes = 64 << 20

// ReadFile passes each document of a file to add, as JSON. It skips the empty ones.
func ReadFile(name string, add func(document []byte) error) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return Read(name, file, add)
}

// Read is [ReadFile] for a file that is open.
func Read(name string, file io.Reader, add func(document []byte) error) error {
	limited := &io.LimitedReader{R: file, N: maxFileBytes + 1}
	for decoder := yaml.NewDecoder(limited); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case limited.N == 0:
			return fmt.Errorf("%s is larger than %d MiB", name, maxFileBytes>>20)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		}
		data, err := ToJSON(document.Content[0])
		if err == nil && string(data) != "null" {
			err = add(data)
		}
		if err != nil {
			return fmt.Errorf("%s: the document at line %d: %w", name, document.Content[0].Line, err)
		}
	}
}

// ToJSON converts a document with kubectl's YAML library, so that its values mean what they mean when it is applied.
func ToJSON(document *yaml.Node) ([]byte, error) {
	data, err := yaml.Marshal(document)
	if err != nil {
		return nil, err
	}
	return kubeyaml.YAMLToJSON(data)
}
