// Package load keeps calls in flight and reads what they cost a process. It needs Linux.
package load

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A Sample is one measurement. Only Cost is always set.
type Sample struct {
	Cost      float64 // CPU microseconds per call, unless the case says otherwise
	PerSecond float64
	P99       float64 // milliseconds
	RSS       float64 // the peak, in MB
}

// Run repeats each call on a goroutine of its own, first to warm up, and
// charges them with the CPU time of the process pid.
func Run(pid int, warmUp, span time.Duration, calls []func() error) (Sample, error) {
	if _, err := repeat(warmUp, calls); err != nil {
		return Sample{}, err
	}
	before, errBefore := CPU(pid)
	start := time.Now()
	latencies, err := repeat(span, calls)
	elapsed := time.Since(start)
	after, errAfter := CPU(pid)
	rss, errRSS := peakRSS(pid)
	if err := errors.Join(err, errBefore, errAfter, errRSS); err != nil {
		return Sample{}, err
	}
	slices.Sort(latencies)
	n := float64(len(latencies))
	return Sample{
		Cost:      (after - before).Seconds() * 1e6 / n,
		PerSecond: n / elapsed.Seconds(),
		P99:       latencies[len(latencies)*99/100].Seconds() * 1e3,
		RSS:       rss,
	}, nil
}

// repeat returns when every call has ended, so that all the work done is counted.
func repeat(span time.Duration, calls []func() error) ([]time.Duration, error) {
	latencies := make([][]time.Duration, len(calls))
	end := time.Now().Add(span)
	var g errgroup.Group
	for i, call := range calls {
		g.Go(func() error {
			for start := time.Now(); start.Before(end); {
				if err := call(); err != nil {
					return err
				}
				now := time.Now()
				latencies[i], start = append(latencies[i], now.Sub(start)), now
			}
			return nil
		})
	}
	err := g.Wait()
	return slices.Concat(latencies...), err
}

// CPU returns the user and system time of all the threads of a process.
func CPU(pid int) (time.Duration, error) {
	var t unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &t) // the id that clock_getcpuclockid(3) gives
	return time.Duration(t.Nano()), err
}

func peakRSS(pid int) (mb float64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &mb)
	return mb / 1024, err
}
