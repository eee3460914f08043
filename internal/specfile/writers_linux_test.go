package specfile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFileIsNotReportedWhileItsWriterHasItOpen(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	spec, marker := filepath.Join(dir, "a.yaml"), filepath.Join(dir, "marker.yaml")
	write(t, spec, "old")
	write(t, marker, "0")
	next := follow(t, dir)
	next("a.yaml=old marker.yaml=0")
	write(t, marker, "1") // Once this is reported, the directory is being watched.
	next("a.yaml=old marker.yaml=1")

	file, err := os.Create(spec)
	must(t, err)
	_, err = file.WriteString("first half")
	must(t, err)
	// The marker is written in place later, so by its report the half has been quiet for long enough too.
	write(t, marker, "2")
	next("a.yaml=old marker.yaml=2")
	_, err = file.WriteString(", second half")
	must(t, err)
	must(t, file.Close())
	next("a.yaml=first half, second half marker.yaml=2")

	must(t, os.Truncate(spec, 5)) // Nobody opens or closes the file for this.
	next("a.yaml=first marker.yaml=2")
}
