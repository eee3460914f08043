package children_test

import (
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
)

func TestMain(m *testing.M) { Main(m) }
