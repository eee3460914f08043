package watchconfig

import (
	"context"

	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/internal/watchdog"
)

// Follow calls apply with the spec in a file, or with what is wrong with it: once at the start, and then
// whenever the content changes. It follows a ConfigMap volume's swaps, and a file that is renamed over,
// rewritten, or removed and made again. Calls are never concurrent. Follow returns nil when ctx ends.
func Follow(ctx context.Context, path string, apply func(*Spec, error)) error {
	specfile.NewFileFollower(path).Run(ctx, func(files []specfile.File) {
		file := files[0]
		if file.Err != nil {
			apply(nil, file.Err)
			return
		}
		// A spec that takes too long to check must not keep a corrected one from being read.
		spec, err := watchdog.Run(ctx, func() (*Spec, error) { return ParseNamed(path, file.Data) })
		if ctx.Err() == nil {
			apply(spec, err)
		}
	})
	return nil
}
