package export

import (
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
)

// An export has a warning once it is failingLag behind and its requests fail, or idleLag behind for any reason.
const failingLag, idleLag = 10 * time.Second, 5 * time.Minute

// State is what an export is doing.
type State string

// The states.
const (
	// Running means that it sends, or has nothing to send.
	Running State = "running"
	// Failing means that a request has failed, and is being repeated.
	Failing State = "failing"
	// Paused means that it waits for the operator after a restore.
	Paused State = "paused"
	// Full means that it has as many items as it may, and reads no more events.
	Full State = "full"
)

// Status is an export as the operator sees it. All but Configured is the same on every node, and none of it is secret.
type Status struct {
	Name  quota.ExportName `json:"name"`
	State State            `json:"state"`
	// Configured says whether this node's configuration has the export.
	Configured bool      `json:"configured"`
	Settings   string    `json:"settings,omitempty"`
	Began      time.Time `json:"began"`
	// Node is the one that sends, if any has had to lately.
	Node string `json:"node,omitempty"`
	// Lag is the age of the oldest usage that is neither sent nor listed.
	Lag float64 `json:"lag_seconds"`
	// Unread counts the events after the cursor. The rest count items.
	Unread  uint64 `json:"unread_events"`
	Waiting int    `json:"waiting"`
	Listed  int    `json:"listed"`
	Sent    uint64 `json:"sent"`
	// Failures counts the tries that have failed, and Error says why an item that still waits did.
	Failures uint64 `json:"failures"`
	Error    string `json:"error,omitempty"`
}

// Statuses describes the exports that the ledger has.
func (x *Exporter) Statuses() []Status {
	statuses := []Status{}
	for _, e := range x.Ledger.Exports() {
		statuses = append(statuses, Status{
			Name: e.Name, State: stateOf(e), Configured: x.Configured(e.Name), Settings: e.Settings, Began: e.Began.Time(), Node: e.Node,
			Lag: e.Lag.Seconds(), Unread: uint64(x.Ledger.LastEvent() - e.Cursor.Read),
			Waiting: e.Waiting, Listed: e.Listed, Sent: e.Sent, Failures: e.Failures, Error: e.Failure,
		})
	}
	return statuses
}

func stateOf(e quota.ExportView) State {
	switch {
	case e.Paused:
		return Paused
	case e.Failure != "":
		return Failing
	case room(e) <= 0:
		return Full
	}
	return Running
}

// topic is one of the things that an export can warn of at the same time. It ends the subject of its problem.
type topic string

const (
	ofProgress topic = ""
	ofEvents   topic = " events"
	ofList     topic = " list"
)

// warning is what is wrong with an export, and its remedy. The zero value says that nothing is.
type warning struct{ what, remedy string }

// warn replaces all of the export's problems, so that none outlasts its cause.
// No client is affected and no usage is lost, so they are minor ones.
func (w *worker) warn(warnings map[topic]warning) {
	name := "export " + string(w.name)
	for _, about := range [...]topic{ofProgress, ofEvents, ofList} {
		subject, found := problem.Subject(name+string(about)), warnings[about]
		if found.what == "" {
			w.Problems.Clear(subject)
		} else {
			w.Problems.Report(problem.Problem{Subject: subject, Minor: true, What: name + " " + found.what, Remedy: found.remedy})
		}
	}
}

// warnings returns what is wrong with an export. own is nil if this node's configuration lacks it.
func (w *worker) warnings(e quota.ExportView, own Destination) map[topic]warning {
	warnings := map[topic]warning{ofProgress: progressWarning(e, own)}
	// If the cursor has moved, another node has read what this one could not.
	if own != nil && w.reader.failure != nil && w.reader.at == e.Cursor {
		warnings[ofEvents] = warning{
			"cannot read the usage events: " + w.reader.failure.Error(),
			`it goes on once they can be read, or after "caddy scanmeter accept-loss" if they are lost`,
		}
	}
	if e.Listed > 0 {
		warnings[ofList] = warning{
			fmt.Sprintf("has %s that it cannot send safely", words.Count(e.Listed, "item")),
			fmt.Sprintf(`see "caddy scanmeter export list %s", then retry or dismiss each`, e.Name),
		}
	}
	return warnings
}

func progressWarning(e quota.ExportView, own Destination) warning {
	behind := fmt.Sprintf("is %v behind", e.Lag.Round(time.Second))
	switch {
	case e.Paused:
		return warning{"is paused after a restore", fmt.Sprintf(`stop the nodes of the earlier store, then run "caddy scanmeter export resume %s"`, e.Name)}
	case own != nil && own.begin().Settings != e.Settings:
		return warning{
			fmt.Sprintf("has %q on this node, and %q on one that was configured later, so this node does not send", own.begin().Settings, e.Settings),
			"give all nodes the same options, and reload them",
		}
	case own == nil && e.Owner == 0 && e.Lag >= idleLag:
		return warning{behind + ", and is not in this node's configuration", fmt.Sprintf(`configure it, or run "caddy scanmeter export forget %s"`, e.Name)}
	case e.Failure != "" && e.Lag >= failingLag:
		return warning{behind + ": " + e.Failure, "it keeps trying"}
	case stateOf(e) == Full:
		return warning{behind + ", and waits because its list is full", "retry or dismiss what is listed"}
	case e.Lag >= idleLag:
		return warning{behind, `"caddy scanmeter export status" shows whether it is catching up`}
	}
	return warning{}
}
