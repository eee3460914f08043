package expression

import (
	"fmt"
	"runtime"
	"testing"
)

// BenchmarkCompile also reports the memory that a compiled expression goes on holding.
func BenchmarkCompile(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	compile := func(i int) *Expression {
		e, err := Compile(fmt.Sprintf(`object.metadata.name.lowerAscii() + "-%d"`, i), "object", "inputs")
		if err != nil {
			b.Fatal(err)
		}
		return e
	}
	kept := []*Expression{compile(0)}
	before := heap()
	for b.Loop() {
		kept = append(kept, compile(len(kept)))
	}
	b.ReportMetric((heap()-before)/float64(len(kept)-1), "held-B/op")
	runtime.KeepAlive(kept)
}
