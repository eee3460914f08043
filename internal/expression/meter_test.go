package expression

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAMeterHoldsWorkToItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, start := NewMeter(0.1), time.Now()
		for range 14 {
			if err := m.Run(t.Context(), func() { time.Sleep(3 * time.Second) }); err != nil {
				t.Fatal(err)
			}
		}
		// Of the 39 seconds before the last run, two are the burst, and each of the others takes ten to pay back.
		if took := time.Since(start).Round(time.Second); took != (3+370+3)*time.Second || !m.Waited().After(start) {
			t.Errorf("42 seconds of work took %s, and last waited at %s", took, m.Waited())
		}

		e, err := Compile("1")
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(WithMeter(t.Context(), m), time.Second)
		defer cancel()
		if _, err := e.Value(Metered(ctx, Vars{})); !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, ErrLimit) {
			t.Errorf("an evaluation that could not start in time gave %v", err)
		}
		if _, err := e.Value(Metered(t.Context(), Vars{})); err != nil {
			t.Errorf("with no meter: %v", err)
		}
	})
}
