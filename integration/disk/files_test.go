package disk

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestALogThatLostItsEndIsRefused(t *testing.T) {
	t.Parallel()
	for name, betweenEntries := range map[string]bool{"inside an entry, and put back": false, "between entries, and accepted": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, "")
			s.burst(2)
			s.awaitWell()
			block := rig.LogStream.LastBlock(t, s.DataDir())
			early, usage := rig.FileSize(t, block), read(t, rig.UsageStream.LastBlock(t, s.DataDir()))
			s.burst(20)
			s.Kill()
			whole := read(t, block)
			if betweenEntries { // and with no event that could give it away
				rig.Must(t, os.Truncate(block, early))
				rig.Must(t, os.WriteFile(rig.UsageStream.LastBlock(t, s.DataDir()), []byte(usage), 0o600))
			} else {
				rig.CutEnd(t, block, 401)
			}
			s.relaunch()
			s.awaitComplaint("the log is lost after entry", "restore a backup", "scanmeter.witness")
			s.wantRefusal()
			s.Kill()

			if betweenEntries {
				rig.Must(t, os.Remove(filepath.Join(s.DataDir(), "scanmeter.witness")))
				s.delivered = 2
			} else {
				rig.Must(t, os.WriteFile(block, []byte(whole), 0o600))
			}
			rig.Must(t, os.RemoveAll(filepath.Join(s.DataDir(), "damaged")))
			s.Start()
			s.wantExact()
		})
	}
}

func TestACrashInTheMiddleOfAWriteRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	s.burst(5)
	s.runJob()
	s.Kill()
	for _, stream := range []rig.Stream{rig.LogStream, rig.DirectoryStream, rig.JobsStream} {
		block := stream.LastBlock(t, s.DataDir())
		content := read(t, block)
		rig.Must(t, os.WriteFile(block, []byte(content+content[:25]), 0o600)) // the start of one more record
	}
	s.Start()
	s.wantExact()
	s.wantNoAlarm()
}

func TestADamagedFileOfAnyStreamIsKeptAndReported(t *testing.T) {
	t.Parallel()
	for stream, remedy := range map[rig.Stream]string{
		rig.LogStream: "restore a backup", rig.DirectoryStream: "restore --repair", rig.UsageStream: "accept-loss", rig.JobsStream: "restore --repair",
	} {
		t.Run(string(stream), func(t *testing.T) {
			t.Parallel()
			s := start(t, "")
			s.burst(20)
			s.runJob()
			s.awaitWell()
			s.Kill()
			block := stream.LastBlock(t, s.DataDir())
			rig.FlipBit(t, block, 40)
			damaged := read(t, block)
			for range 2 { // a restart does not hide it
				s.relaunch()
				s.awaitComplaint("a file of stream "+string(stream)+" is damaged", remedy)
				s.Kill()
			}
			rig.Contains(t, "the log", s.Log(), "a file of stream "+string(stream)+" is damaged")
			kept := s.kept(".blk")
			if len(kept) != 1 || read(t, kept[0]) != damaged {
				t.Errorf("the damaged file was not kept as it was: %v", kept)
			}
		})
	}
}

func TestASuccessIsNotDeliveredOnceTheLogsFilesAreGone(t *testing.T) {
	t.Parallel()
	for name, pick := range map[string]func(*site) string{
		"data_dir": func(s *site) string { return s.DataDir() },
		"folder":   func(s *site) string { return rig.LogStream.Dir(s.DataDir()) },
		"file":     func(s *site) string { return rig.LogStream.LastBlock(s.t, s.DataDir()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, "")
			s.burst(5)
			path, away := pick(s), filepath.Join(s.Dir, "away")
			rig.Must(t, os.Rename(path, away))
			s.wantRefusal()
			s.awaitComplaint("the log is lost", "deleted", "put the files back")
			rig.Contains(t, "the log", s.Log(), "deleted")
			rig.Must(t, os.Rename(away, path))
			s.wantExact()
		})
	}
}

func TestOtherFilesThatAreDeletedUnderANodeAreMadeAgainAndTheLossIsReported(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	s.burst(5)
	s.runJob()
	s.awaitWell()

	// These hold no message, so nothing is lost.
	own := []string{filepath.Join(s.DataDir(), "scanmeter.lock"), filepath.Join(s.DataDir(), "scanmeter.witness"), filepath.Join(rig.UsageStream.Dir(s.DataDir()), "meta.inf")}
	for _, path := range own {
		rig.Must(t, os.Remove(path))
	}
	for _, path := range own {
		rig.Eventually(t, recoverWithin, path+" is made again", func() bool {
			_, err := os.Stat(path)
			return err == nil
		})
	}
	s.wantExact()
	s.wantNoAlarm()

	rig.Must(t, os.RemoveAll(rig.JobsStream.Dir(s.DataDir())))
	s.awaitComplaint("stream "+string(rig.JobsStream)+" has lost messages", "to go on with what is left, delete")
	for _, note := range s.kept(".txt") {
		rig.Must(t, os.Remove(note))
	}
	rig.Eventually(t, recoverWithin, "the stream is made again", func() bool {
		output, _ := s.Try("status")
		return strings.Contains(output, "\n"+string(rig.JobsStream))
	})
	s.runJob()
	rig.Equal(t, "used", s.Used(s.key), s.delivered)
}
