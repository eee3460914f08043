package connection

import (
	"log/slog"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Plain returns a connection for a command. It has client-go's stock clients, whose objects keep their managedFields.
func Plain(config *rest.Config) (*Connection, error) {
	resolver, err := kinds.Connect(config)
	if err != nil {
		return nil, err
	}
	var clients cache.Clients
	if clients.Dynamic, err = dynamic.NewForConfig(config); err == nil {
		clients.Metadata, err = metadata.NewForConfig(config)
	}
	return New(clients, resolver, slog.Default()), err
}
