package sim

import "time"

// step is something that is to happen at a simulated time.
type step struct {
	at     time.Duration
	serial int   // orders the steps of the same time
	within *node // the process that it happens in, or nil
	do     func()
}

func (s *step) before(other *step) bool {
	return s.at < other.at || s.at == other.at && s.serial < other.serial
}

// agenda is a binary heap of what is yet to happen. container/heap would allocate twice for each step.
type agenda []step

func (a *agenda) push(s step) {
	*a = append(*a, s)
	heap, i := *a, len(*a)-1
	for i > 0 && s.before(&heap[(i-1)/2]) {
		heap[i] = heap[(i-1)/2]
		i = (i - 1) / 2
	}
	heap[i] = s
}

// pop removes the earliest step.
func (a *agenda) pop() step {
	heap, size := *a, len(*a)-1
	first, last := heap[0], heap[size]
	i := 0
	for child := 1; child < size; child = 2*i + 1 {
		if child+1 < size && heap[child+1].before(&heap[child]) {
			child++
		}
		if last.before(&heap[child]) {
			break
		}
		heap[i] = heap[child]
		i = child
	}
	heap[i] = last
	*a = heap[:size]
	return first
}
