package hook

import (
	"errors"

	"github.com/watchwright/watchwright/engine"
)

// confine refuses the settings that a spec with a service account may not have. The confinement is nil for any other spec.
func (c *config) confine(confinement *engine.Confinement, setup engine.Setup) error {
	if confinement == nil {
		return nil
	}
	var errs []error
	for _, url := range [][2]string{{"url", c.URL}, {"customizeURL", c.CustomizeURL}} {
		if url[1] != "" {
			errs = append(errs, setup.ConfigError(confinement.CheckURL(url[1]), url[0]))
		}
	}
	for _, file := range [][2]string{{"bearerTokenFile", c.BearerTokenFile}, {"caFile", c.CAFile}, {"certFile", c.CertFile}, {"keyFile", c.KeyFile}} {
		if file[1] != "" {
			errs = append(errs, setup.ConfigError(errors.New("a spec with a serviceAccountName cannot name a file"), file[0]))
		}
	}
	if c.TakeOver != "" {
		// Metacontroller's names are those of the whole cluster.
		errs = append(errs, setup.ConfigError(errors.New("a spec with a serviceAccountName cannot take over another controller's children"), "takeOver"))
	}
	if c.FinalizeURL != "" {
		errs = append(errs, setup.ConfigError(errors.New("a spec with a serviceAccountName cannot have this: it needs a finalizer, "+
			"which could outlast the account's roles and keep a namespace from being deleted"), "finalizeURL"))
	}
	return errors.Join(errs...)
}
