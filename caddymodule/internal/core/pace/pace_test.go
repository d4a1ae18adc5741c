package pace

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkPausesOnceForEachStretch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const itemsPerStretch, stretches = 4, 10
		var pacer Pacer
		begun := time.Now()
		pacer.Step()
		for range itemsPerStretch * stretches {
			time.Sleep(workFor / itemsPerStretch)
			pacer.Step()
		}
		if took, want := time.Since(begun), stretches*(workFor+pauseFor); took != want {
			t.Errorf("it took %v, want %v", took, want)
		}
	})
}
