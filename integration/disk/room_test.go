package disk

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const smallDisk = 24 << 20

func mountSmallDisk(t *testing.T) *rig.Disk {
	t.Helper()
	disk := rig.SmallDisk(t, smallDisk)
	if disk == nil {
		t.Skip("this test mounts a file system, which needs Linux and root")
	}
	return disk
}

// takeDescriptors keeps a process from opening any file or socket, until lift is called.
func takeDescriptors(t *testing.T, p *rig.Process) (lift func()) {
	t.Helper()
	lift = p.LimitDescriptors(0)
	if lift == nil {
		t.Skip("this test limits another process's descriptors, which needs Linux")
	}
	return lift
}

func TestANodeServesAgainOnceItsFullDiskIsFreed(t *testing.T) {
	t.Parallel()
	disk := mountSmallDisk(t)
	s := start(t, "data_dir "+disk.Dir+"/data")
	s.burst(5)
	disk.Fill()
	// The last page of a file has room for a few more entries.
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for range 1000 {
			if s.extract("/extract") != http.StatusOK || strings.Contains(s.Log(), "no space left") {
				return
			}
		}
	}()
	s.awaitComplaint("no space left on device", "make room")
	disk.Free()
	s.awaitWell()
	<-ended
	s.wantExact()

	// A node also starts on a full disk.
	s.Kill()
	disk.Fill()
	s.relaunch()
	s.awaitComplaint("100% full")
	disk.Free()
	s.wantExact()
	s.wantNoAlarm()
}

func TestANodeServesAgainOnceItHasDescriptors(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	s.burst(5)
	s.Stop() // after a start, NATS has yet to open the jobs' file
	s.Start()
	s.burst(1)
	lift := takeDescriptors(t, s.Process)
	submitted := make(chan int)
	go func() { submitted <- s.job(100).Status }()
	rig.Eventually(t, recoverWithin, "the log names the cause", func() bool {
		return strings.Contains(s.Log(), "raise the limit on open files")
	})
	lift()
	if <-submitted == http.StatusAccepted {
		s.delivered++
	}
	rig.Eventually(t, recoverWithin, "all holds have ended", func() bool { return s.Metric("scanmeter_holds") == 0 })
	s.wantExact()
	s.wantNoAlarm()
}

// earlyConnection connects to a NATS server now, and returns an address whose first client gets that connection.
func earlyConnection(t *testing.T, address string) string {
	t.Helper()
	server, err := net.Dial("tcp", address)
	rig.Must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	fromServer := bufio.NewReader(server)
	_, err = fromServer.Peek(1) // the server has accepted it
	rig.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		go func() { _, _ = io.Copy(server, client) }()
		_, _ = io.Copy(client, fromServer)
	}()
	return listener.Addr().String()
}

func TestALogThatCannotBeReadIsNotTakenForLost(t *testing.T) {
	t.Parallel()
	nats := rig.StartNATS(t, 1)
	s := start(t, nats.Store())
	s.burst(5)
	s.awaitWell()
	s.Stop()
	server := nats.Servers[0]
	server.Stop() // which closes the log's file
	nats.Start()
	time.Sleep(11 * time.Second) // a starting server reads that file, and may keep it in memory for 10 s
	relay := earlyConnection(t, server.Address)
	lift := takeDescriptors(t, server.Process)
	config := s.Config
	config.Store = "nats nats://" + relay
	s.Write(config)
	s.relaunch()
	s.awaitComplaint("cannot read it", "raise its limit on open files")
	s.Kill()
	lift()
	server.Stop() // a write may have failed too
	nats.Start()
	config.Store = nats.Store()
	s.Write(config)
	s.Start()
	s.wantExact()
	s.wantNoAlarm()
}

func TestABodyLargerThanTheDiskFailsAlone(t *testing.T) {
	t.Parallel()
	for _, spoolOnIt := range []bool{true, false} {
		t.Run(map[bool]string{true: "TMPDIR on it", false: "TMPDIR apart"}[spoolOnIt], func(t *testing.T) {
			t.Parallel()
			disk := mountSmallDisk(t)
			var env []string
			if spoolOnIt {
				env = []string{"TMPDIR=" + disk.Dir}
			}
			s := start(t, "data_dir "+disk.Dir+"/data", env...)
			s.burst(2)
			if spoolOnIt {
				rig.Equal(t, "a large answer", s.extract("/large?bytes=31457280"), http.StatusServiceUnavailable)
				rig.Contains(t, "the log", s.Log(), "kept for the ledger")
			}
			// The node may answer, and close the connection, before all of the upload is sent.
			if answer, err := s.Send(rig.Request{Key: s.key, Path: "/jobs", Body: make([]byte, 30<<20)}); err == nil {
				rig.Equal(t, "a large upload", answer.Status, http.StatusServiceUnavailable)
			}
			s.burst(5)
			s.runJob()
			rig.Equal(t, "an answer that fits", s.extract("/large?bytes=2000000"), http.StatusOK)
			rig.Equal(t, "used", s.Used(s.key), s.delivered)
			if strings.Contains(s.Log(), "no space left on device") {
				t.Error("a body filled the disk")
			}
		})
	}
}

func TestADiskThatTakesNoJobIsAProblem(t *testing.T) {
	t.Parallel()
	disk := mountSmallDisk(t)
	s := start(t, "data_dir "+disk.Dir+"/data")
	filler := filepath.Join(disk.Dir, "half")
	rig.Must(t, os.WriteFile(filler, make([]byte, smallDisk/2), 0o600))
	rig.Equal(t, "a job", s.job(100).Status, http.StatusServiceUnavailable)
	s.burst(1)
	s.awaitComplaint("every job is refused", "kept for the ledger", "make room")
	rig.Must(t, os.Remove(filler))
	s.wantExact()
}

func TestAFullTMPDIRIsNamedAndTheBackendIsNotBlamed(t *testing.T) {
	t.Parallel()
	disk := mountSmallDisk(t)
	s := start(t, "", "TMPDIR="+disk.Dir)
	disk.Fill()
	s.awaitComplaint("the disk of TMPDIR (" + disk.Dir + ")")
	for range 6 {
		rig.Equal(t, "a large answer", s.extract("/large?bytes=2000000"), http.StatusServiceUnavailable)
	}
	s.burst(1)
	rig.Contains(t, "the log", s.Log(), "the disk of TMPDIR ("+disk.Dir+")")
	if log := s.Log(); strings.Contains(log, "the backend") {
		t.Errorf("the log blames the backend: %s", log)
	}
	disk.Free()
	s.wantExact()
	rig.Equal(t, "a large answer afterwards", s.extract("/large?bytes=2000000"), http.StatusOK)
}

func TestOneAccountsUploadsLeaveHalfOfASmallTMPDIRToOthers(t *testing.T) {
	t.Parallel()
	disk := mountSmallDisk(t)
	s := start(t, "", "TMPDIR="+disk.Dir)
	const upload, tries = smallDisk / 10, 12
	greedy := s.Account("greedy", "open")
	var uploads sync.WaitGroup
	var refused atomic.Int64
	for try := range int64(tries) { // each stays in the spool for as long as the backend holds its call
		uploads.Go(func() {
			answer, err := s.Send(rig.Request{Key: greedy, Path: "/extract?hold=uploads", Body: make([]byte, upload)})
			if err != nil || answer.Status != http.StatusOK {
				refused.Add(1)
			}
		})
		rig.Eventually(t, recoverWithin, "the upload is held or refused", func() bool { return s.backend.Running()+refused.Load() > try })
	}
	if held := s.backend.Running(); held < 4 || held > 5 {
		t.Errorf("one account holds %d tenths of the disk, want about half", held)
	}
	rig.Equal(t, "another account's large answer", s.extract(fmt.Sprint("/large?bytes=", 3*upload)), http.StatusOK)
	s.backend.Release("uploads")
	uploads.Wait()
}

func TestADeadStreamOfAnExternalServerIsNamedWithItsRemedy(t *testing.T) {
	t.Parallel()
	nats := rig.StartNATS(t, 1)
	s := start(t, nats.Store())
	server := nats.Servers[0]
	server.Stop() // after a start, NATS has yet to open the jobs' file
	nats.Start()
	rig.Eventually(t, recoverWithin, "a request is served", func() bool { return s.extract("/extract") == http.StatusOK })
	lift := takeDescriptors(t, server.Process)
	submitted := make(chan int)
	go func() { submitted <- s.job(100).Status }()
	rig.Eventually(t, recoverWithin, "a write of the job fails", func() bool {
		return strings.Contains(server.Log(), string(rig.JobsStream)+"' critical write error")
	})
	lift()
	s.awaitComplaint("stream "+string(rig.JobsStream)+" takes no writes", "restart the server")
	server.Stop()
	nats.Start()
	if <-submitted == http.StatusAccepted {
		s.delivered++
	}
	rig.Eventually(t, recoverWithin, "all holds have ended", func() bool { return s.Metric("scanmeter_holds") == 0 })
	s.wantExact()
}

// NATS uses up the sequence of a message that it fails to store, which must not pass for a loss.
func TestAFullDiskBeforeTheFirstUsageEventLosesNothing(t *testing.T) {
	t.Parallel()
	disk := mountSmallDisk(t)
	s := start(t, "data_dir "+disk.Dir+"/data")
	disk.Fill()
	ended := make(chan int, 1)
	go func() { ended <- s.extract("/extract") }()
	s.awaitComplaint("no space left on device", "make room")
	disk.Free()
	<-ended
	s.wantExact()
}
