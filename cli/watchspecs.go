package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/quantity"
)

// budgetFlags are the limits of each WatchSpec object.
type budgetFlags struct{ engine.WatchSpecs }

func (f *budgetFlags) add(flags *pflag.FlagSet) {
	f.WatchSpecs = f.WithDefaults()
	flags.StringArrayVar(&f.URLPrefixes, "watch-spec-url-prefix", nil, "`URL` below which a WatchSpec object's hooks may be; can be repeated (default: no hooks)")
	flags.Var((*bytesFlag)(&f.MaxBytes), "watch-spec-max-bytes", "limit on the caches of each WatchSpec object")
	flags.IntVar(&f.MaxWatches, "watch-spec-max-watches", f.MaxWatches, "limit on the open watches of each WatchSpec object")
	flags.IntVar(&f.MaxSeries, "watch-spec-max-series", f.MaxSeries, "limit on the gauges' series of each WatchSpec object")
	flags.Float64Var(&f.CPU, "watch-spec-cpu", f.CPU, "`share` of one CPU for the expressions of each WatchSpec object")
	flags.Float32Var(&f.QPS, "watch-spec-qps", f.QPS, "`requests` a second for each WatchSpec object")
}

func (f *budgetFlags) check() error {
	if f.MaxWatches <= 0 || f.MaxSeries <= 0 || f.CPU <= 0 || f.QPS <= 0 {
		return errors.New("each budget of a WatchSpec object must be above zero")
	}
	return f.Validate()
}

type bytesFlag int64

func (b *bytesFlag) Type() string { return "size" }

func (b *bytesFlag) String() string {
	return resource.NewQuantity(int64(*b), resource.BinarySI).String()
}

func (b *bytesFlag) Set(value string) error {
	q, err := quantity.Parse(value)
	if err != nil || q.CmpInt64(1<<10) < 0 || q.CmpInt64(1<<60) > 0 {
		return fmt.Errorf("must be a size of at least 1Ki, such as %s", b)
	}
	*b = bytesFlag(q.Value())
	return nil
}
