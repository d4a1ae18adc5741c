package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// maxAnswer is the default of max_response_size.
const maxAnswer = 512 << 20

// judgement is the verdict on one file.
type judgement struct {
	File    string      `json:"file"`
	Verdict string      `json:"verdict"`
	Cost    int64       `json:"cost"`
	TaskID  string      `json:"task_id,omitempty"`
	Cause   string      `json:"cause,omitempty"`
	Values  []ruleValue `json:"values"`

	outcome verdict.Outcome
}

type ruleValue struct {
	Call  string `json:"call"`
	Value string `json:"value"`
}

func checkRuleCommand(load LoadRoutes) *cobra.Command {
	var source RouteSource
	var path string
	var status, files int
	var headers []string
	cmd := offline("check-rule FILE… [--preset P] [--success E] [--failure E] [--cost E] [--config FILE] [--path PATH]", "Judges a backend's saved answers, without a node", func(s *session) error {
		if source.Config != "" && source != (RouteSource{Config: source.Config}) {
			return errors.New("--config takes the rules from that file, so leave out --preset, --success, --failure and --cost")
		}
		table, err := load(source)
		if err != nil {
			return err
		}
		rule, err := ruleAt(table, path)
		if err != nil {
			return err
		}
		counts := verdict.FileCounts{}
		for _, field := range rule.CountedFields() {
			counts[field] = files
		}
		if status < 200 || status > 599 {
			return errors.New("--status must be from 200 to 599")
		}
		header := http.Header{}
		for _, line := range headers {
			name, value, ok := strings.Cut(line, ":")
			if !ok || !httpguts.ValidHeaderFieldName(name) {
				return errors.New(`--header takes "Name: value"`)
			}
			header.Add(name, strings.TrimSpace(value))
		}
		var all []judgement
		for _, file := range s.args {
			j, err := s.judge(rule, file, verdict.Answer{Status: status, Header: header.Clone(), Files: counts})
			if err != nil {
				return err
			}
			all = append(all, j)
		}
		return show(s, all, printJudgements)
	})
	ruleFlags(cmd, &source)
	cmd.Flags().StringVarP(&source.Config, "config", "c", "", "A configuration with one scanmeter directive, whose route table to use")
	cmd.Flags().StringVar(&path, "path", "", `The path that the answers came from, which picks the route, or the step of a task. A method may precede it, as in "PUT /tika" (default: the main rule)`)
	cmd.Flags().IntVar(&files, "files", 1, "The number of documents in the request, for files()")
	cmd.Flags().IntVar(&status, "status", http.StatusOK, "The status that the answers came with")
	cmd.Flags().StringArrayVarP(&headers, "header", "H", nil, `A header that they came with, as "Name: value"`)
	return cmd
}

func (s *session) judge(rule *verdict.Rule, path string, answer verdict.Answer) (judgement, error) {
	file, err := s.openInput(path)
	if err != nil {
		return judgement{}, err
	}
	defer file.Close()
	space := scratch()
	answer.Body = space.NewBuffer(maxAnswer)
	defer answer.Body.Close()
	if _, err := io.Copy(answer.Body, file); errors.Is(err, spool.ErrTooLarge) {
		return judgement{}, fmt.Errorf("%s is over %d MiB, the default of max_response_size", path, maxAnswer>>20)
	} else if err != nil {
		return judgement{}, fmt.Errorf("%s: %w", path, err)
	}
	// A saved answer has lost the header that said it was compressed.
	start, _ := io.ReadAll(io.LimitReader(answer.Body.Reader(), 2))
	if bytes.Equal(start, []byte("\x1f\x8b")) && answer.Header.Get("Content-Encoding") == "" {
		answer.Header.Set("Content-Encoding", "gzip")
	}
	v, lookups, err := rule.Explain(answer, space, maxAnswer)
	if err != nil {
		return judgement{}, fmt.Errorf("%s: %w", path, err)
	}
	j := judgement{File: path, Verdict: v.Outcome.String(), Cost: v.Cost, TaskID: v.TaskID, Cause: v.Cause, Values: []ruleValue{}, outcome: v.Outcome}
	if v.NoSuccessMember {
		j.Cause = `it has no top-level "success"; this backend needs --preset or --success`
	}
	for _, lookup := range lookups {
		j.Values = append(j.Values, ruleValue(lookup))
	}
	return j, nil
}

func printJudgements(p *page, all []judgement) {
	for _, j := range all {
		delivery := "delivered"
		if j.outcome == verdict.Unreadable || j.outcome == verdict.CutOff {
			delivery = "withheld with 502"
		}
		p.line("%s: %s, cost %d, %s", plain(j.File), j.Verdict, j.Cost, delivery)
		if j.TaskID != "" {
			p.line("  task: %s", j.TaskID)
		}
		if j.Cause != "" {
			p.line("  cause: %s", j.Cause)
		}
		for _, v := range j.Values {
			p.line("  %s = %s", v.Call, v.Value)
		}
	}
}
