package problem

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnOutageRepeatsTheSurveyOnlyIfThatIsAskedFor(t *testing.T) {
	for afterOutage, want := range map[bool]int{false: 1, true: 2} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			begun, surveys := time.Now(), 0
			new(Patrol[int]).Run(ctx, PatrolConfig[int]{
				Every: time.Hour, AfterOutage: afterOutage,
				Ready: func() error {
					if since := time.Since(begun); since > 10*time.Second && since < 20*time.Second {
						return errors.New("an election")
					}
					return nil
				},
				Survey: func(context.Context) ([]int, error) {
					surveys++
					return nil, nil
				},
			})
			if surveys != want {
				t.Errorf("with AfterOutage %t: %d surveys, want %d", afterOutage, surveys, want)
			}
		})
	}
}
