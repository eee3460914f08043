//go:build !linux

package store

import (
	"errors"
	"os"
)

// On other systems the file never shrinks, and one that a killed process left behind is not removed.

func lock(*os.File, bool) bool               { return false }
func punchHole(*os.File, int64, int64) error { return errors.ErrUnsupported }
func startFlush(*os.File)                    {}
func onTmpfs(*os.File) bool                  { return false }
