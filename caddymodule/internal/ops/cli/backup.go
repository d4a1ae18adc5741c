package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/backup"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/disk"
)

func backupCommand() *cobra.Command {
	var order admin.BackupOrder
	cmd := online("backup FILE [--partial]", "Copies accounts, keys, usage, events and jobs out of a running node", func(s *session) error {
		var summary backup.Summary
		err := replaceFile(s.args[0], func(out io.Writer) (err error) {
			summary, err = s.client.Backup(s.ctx, order, out, s.progress(0))
			return err
		})
		if err != nil && s.ctx.Err() != nil {
			err = context.Cause(s.ctx)
		}
		if err != nil {
			return fmt.Errorf("no backup was written: %w", err)
		}
		return show(s, summary, printBackup("Wrote and verified "+plain(s.args[0])))
	})
	cmd.Flags().BoolVar(&order.Partial, "partial", false, "If something cannot be read, save the rest and list what is lacking")
	return cmd
}

// replaceFile is [disk.Replace] for a name that the user gave. A rename would also replace a device or a link.
func replaceFile(path string, write func(io.Writer) error) error {
	info, err := os.Lstat(path)
	if path == "-" || path == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not the name of a regular file", path)
	}
	return disk.Replace(path, write)
}

func restoreCommand() *cobra.Command {
	var repair, admit bool
	cmd := online("restore FILE [--repair [--admit]]", "Copies a backup into a store that has no accounts or usage", func(s *session) error {
		if admit && !repair {
			return errors.New("--admit needs --repair")
		}
		file, err := s.openInput(s.args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		if repair {
			repaired, err := s.client.Repair(s.ctx, file, admit, s.progress(0))
			if err != nil {
				return err
			}
			return show(s, repaired, printRepair)
		}
		summary, err := s.client.Restore(s.ctx, file, s.progress(0))
		if err != nil {
			return err
		}
		return show(s, summary, printBackup("Restored "+plain(s.args[0])))
	})
	cmd.Flags().BoolVar(&repair, "repair", false, "In a store that is in use, put back only the accounts, keys and jobs' files that cannot be read")
	cmd.Flags().BoolVar(&admit, "admit", false, "Let the keys and accounts work that a repair blocks, or has blocked, because they may have been revoked or suspended after the backup")
	return cmd
}

func printRepair(p *page, r backup.Repaired) {
	p.line("Repaired %s of the directory\naccounts\t%d\nkeys\t%d\njobs' files\t%d\nkept answers\t%d",
		words.Count(r.Pages, "page"), r.Accounts, r.Keys, r.JobFiles, r.Answers)
	if r.Admitted > 0 {
		p.line("admitted\t%d", r.Admitted)
	}
	for _, warning := range r.Warnings {
		p.line("warning\t%s", plain(warning))
	}
	if r.Pages+r.JobFiles+r.Answers > 0 {
		p.line("Take a backup now. NATS may still hold the damaged file, and lose the rest of it in a crash; restoring that backup into an empty store ends the risk.")
	}
}

func printBackup(headline string) func(*page, backup.Summary) {
	return func(p *page, b backup.Summary) {
		p.line("%s\ntaken\t%s\naccounts\t%d\nkeys\t%d", headline, moment(b.Taken), b.Accounts, b.Keys)
		p.line("usage events\t%d\njobs\t%d, with %s\nkept answers\t%d", b.Events, b.Jobs, words.Count(b.JobFiles, "file"), b.Answers)
		for _, lacking := range b.Lacks {
			p.line("partial\t%s", plain(lacking))
		}
		for _, warning := range b.Warnings {
			p.line("warning\t%s", plain(warning))
		}
	}
}
