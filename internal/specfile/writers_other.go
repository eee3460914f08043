//go:build !linux

package specfile

// writers knows of no writer, because only Linux tells when a file is closed.
type writers struct{}

func newWriters() *writers           { return nil }
func (*writers) close()              {}
func (*writers) watch(string)        {}
func (*writers) writing(string) bool { return false }
func (*writers) catchUp()            {}
