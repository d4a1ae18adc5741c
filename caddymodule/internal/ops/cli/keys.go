package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

func keyCreate() *cobra.Command {
	var name, expires string
	cmd := online("create ACCOUNT [--name N] [--expires T]", "Creates a key and prints it, this once", func(s *session) (err error) {
		wanted := admin.NewKey{Account: quota.AccountID(s.args[0]), Name: name}
		if s.cmd.Flags().Changed("expires") {
			wanted.Expires, err = parseExpiry(expires, time.Now())
			if err != nil {
				return err
			}
		}
		return ask(s, admin.CreateKey, wanted, func(p *page, key admin.Key) { p.line("%s", string(key.Secret)) })
	})
	cmd.Flags().StringVar(&name, "name", "", "A name to know the key by")
	cmd.Flags().StringVar(&expires, "expires", "", "A time (2030-01-31T12:00:00Z), a date (its start, in UTC) or a duration (90d)")
	return cmd
}

func keyList() *cobra.Command {
	return online("list ACCOUNT", "Lists an account's keys by their ids", func(s *session) error {
		return ask(s, admin.ListKeys, admin.AccountName{Account: quota.AccountID(s.args[0])}, func(p *page, keys []admin.Key) {
			p.line("KEY ID\tSTATE\tCREATED\tEXPIRES\tNAME")
			for _, key := range keys {
				p.line("%s\t%s\t%s\t%s\t%s", key.ID, key.State, moment(key.Created), moment(key.Expires), cmp.Or(plain(key.Name), "-"))
			}
		})
	})
}

func keyRevoke() *cobra.Command {
	return online("revoke KEY_ID", "Ends a key for good", func(s *session) error {
		return ask(s, admin.RevokeKey, admin.KeyName{ID: directory.KeyID(s.args[0])}, func(p *page, key admin.Key) {
			p.line("%s of account %s is revoked", key.ID, plain(key.Account))
		})
	})
}
