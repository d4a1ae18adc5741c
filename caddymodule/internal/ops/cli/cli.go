// Package cli is the command "caddy scanmeter": it reads arguments, asks a node
// through package admin, and prints the answer for people or as JSON.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

// Mount puts the subcommands under root.
func Mount(root *cobra.Command, launch Launch, load LoadRoutes) {
	root.PersistentFlags().Bool("json", false, "Print JSON")
	group(root,
		group(&cobra.Command{Use: "account", Short: "Creates, changes, shows and deletes accounts"}, accountCreate(), accountSet(), accountList(), accountShow(), accountDelete()),
		group(&cobra.Command{Use: "key", Short: "Creates, limits, rotates, lists and revokes keys"}, keyCreate(), keySet(), keyRotate(), keyList(), keyRevoke()),
		maintenanceCommand(), statusCommand(), receiptCommand(), refundCommand(), grantCommand(),
		statementCommand(), auditCommand(), eventsCommand(), importCommand(), backupCommand(), restoreCommand(),
		lowerLimitsCommand(), acceptLossCommand(), exportCommand(),
		presetCommand(), checkRuleCommand(load), tryCommand(launch, load),
	)
}

// group puts children under parent. It also makes a mistyped subcommand an error, where
// cobra would print the help and succeed.
func group(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	parent.AddCommand(children...)
	parent.FParseErrWhitelist.UnknownFlags = true
	parent.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		var names []string
		for _, child := range cmd.Commands() {
			names = append(names, child.Name())
		}
		return fmt.Errorf("%q has no command %.40q; it has %s", cmd.CommandPath(), args[0], strings.Join(names, ", "))
	}
	return parent
}

// session is one run of a command.
type session struct {
	ctx    context.Context // ends at an interrupt
	cmd    *cobra.Command
	args   []string
	json   bool
	out    io.Writer
	errOut io.Writer
	client admin.Client
}

// offline makes a command that needs no node. use is its form, such as "grant ACCOUNT N --reason R".
// The words between the name and the first flag tell how many arguments it takes. If the
// last of them ends in …, it may repeat.
func offline(use, short string, run func(*session) error) *cobra.Command {
	positional, _, _ := strings.Cut(strings.ReplaceAll(use, " [", " --"), " --")
	wanted := len(strings.Fields(positional)) - 1
	return &cobra.Command{
		Use: use, Short: short, DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == wanted || len(args) > wanted && strings.HasSuffix(positional, "…") {
				return nil
			}
			return fmt.Errorf("wrong number of arguments; the form is: %s", cmd.UseLine())
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			// This silences what Caddy logs as it loads a configuration, which is not this command's output.
			caddy.BufferedLog()
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // a second interrupt ends the process
			asJSON, _ := cmd.Flags().GetBool("json")
			return run(&session{ctx: ctx, cmd: cmd, args: args, json: asJSON, out: cmd.OutOrStdout(), errOut: cmd.ErrOrStderr()})
		},
	}
}

// online makes a command that asks a node.
func online(use, short string, run func(*session) error) *cobra.Command {
	var node target
	cmd := offline(use, short, func(s *session) (err error) {
		if err := checkFlagsAreUTF8(s.cmd); err != nil {
			return err
		}
		s.client, err = node.client(s.cmd)
		if err != nil {
			return err
		}
		return run(s)
	})
	node.addFlags(cmd)
	return cmd
}

// checkFlagsAreUTF8 refuses a value that encoding/json would silently change on its way to the node.
func checkFlagsAreUTF8(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		isPath := flag.Name == "config" || flag.Name == "address" // which is not sent
		if !isPath && !utf8.ValidString(flag.Value.String()) {
			err = fmt.Errorf("--%s is not valid UTF-8", flag.Name)
		}
	})
	return err
}

// ask calls a route and prints its answer.
func ask[Request, Answer any](s *session, route admin.Route[Request, Answer], request Request, text func(*page, Answer)) error {
	if !utf8.ValidString(strings.Join(s.args, " ")) {
		return errors.New("an argument is not valid UTF-8")
	}
	answer, err := route.Call(s.ctx, s.client, request)
	if err != nil {
		return err
	}
	return show(s, answer, text)
}

// given returns a flag's value if the flag was given, and else nil.
func given[T any](s *session, flag string, value T) *T {
	if !s.cmd.Flags().Changed(flag) {
		return nil
	}
	return &value
}
