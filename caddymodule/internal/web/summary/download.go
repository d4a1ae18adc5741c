package summary

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/billing"
)

const (
	// MaxDownloads is how many accounts' CSVs a node makes at once. Each reads the usage events from its period's start.
	MaxDownloads = 8
	// DownloadWithin bounds the making and sending of one CSV.
	DownloadWithin = 10 * time.Minute
	// heldBack is how much of a CSV waits for its end, so that a failure can still be answered with its cause.
	heldBack = 1 << 20
)

// ErrBusy means that the node is making a CSV of the same account, or MaxDownloads of others. For a statement, it is making another.
var ErrBusy = errors.New("another CSV is being made")

// allAccounts stands for the account of a statement.
const allAccounts quota.AccountID = ""

// downloads is the set of accounts whose CSV is being made. A statement has a turn of its own, so that customers cannot keep it waiting.
type downloads struct {
	mu      sync.Mutex
	running map[quota.AccountID]bool
}

func (d *downloads) begin(account quota.AccountID) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	accounts := len(d.running)
	if d.running[allAccounts] {
		accounts--
	}
	if d.running[account] || account != allAccounts && accounts >= MaxDownloads {
		return ErrBusy
	}
	if d.running == nil {
		d.running = map[quota.AccountID]bool{}
	}
	d.running[account] = true
	return nil
}

func (d *downloads) end(account quota.AccountID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.running, account)
}

// SendCSV answers with the charges, refunds, imports and grants that the view shows of one period, as [Reader.Send] does.
func (r *Reader) SendCSV(ctx context.Context, w http.ResponseWriter, v View, month quota.Month) error {
	rows := billing.View{Scope: v.scope(), Month: month}
	write := func(ctx context.Context, to io.Writer) error { return rows.WriteCSV(ctx, to, r.Billing) }
	return r.Send(ctx, w, Download{Account: rows.Account, Name: fmt.Sprintf("usage-%v.csv", month), Write: write})
}

// Download is a CSV that a page can save.
type Download struct {
	// Account is whose it is, or "" for a statement of all accounts.
	Account quota.AccountID
	Name    string
	Write   func(context.Context, io.Writer) error
}

// Send answers with a download. If it returns an error, it has written nothing. If it fails
// after it has begun, it breaks the connection, so that a part is never taken for the whole.
func (r *Reader) Send(ctx context.Context, w http.ResponseWriter, d Download) error {
	if err := r.downloads.begin(d.Account); err != nil {
		return err
	}
	defer r.downloads.end(d.Account)
	ctx, cancel := context.WithTimeout(ctx, DownloadWithin)
	defer cancel()

	return sendFile(w, d.Name, func(file io.Writer) error { return d.Write(ctx, file) })
}

// sendFile answers with the CSV that write makes, or fails as [Reader.Send] does.
func sendFile(w http.ResponseWriter, name string, write func(io.Writer) error) error {
	file := &csvAnswer{w: w, name: name, deadline: time.Now().Add(DownloadWithin)}
	held := bufio.NewWriterSize(file, heldBack)
	err := write(struct{ io.Writer }{held}) // given the buffer itself, a csv.Writer would take it for its own and flush it
	if err == nil {
		err = held.Flush()
	}
	if err != nil && file.begun {
		panic(http.ErrAbortHandler)
	}
	return err
}

// csvAnswer sends a file's headers with its first bytes.
type csvAnswer struct {
	w        http.ResponseWriter
	name     string
	deadline time.Time
	begun    bool
}

func (a *csvAnswer) Write(p []byte) (int, error) {
	if !a.begun {
		a.begun = true
		header := a.w.Header()
		header.Set("Content-Type", "text/csv; charset=utf-8")
		header.Set("Content-Disposition", `attachment; filename="`+a.name+`"`)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		// A client that stops reading must not keep its turn. Not every writer has deadlines.
		_ = http.NewResponseController(a.w).SetWriteDeadline(a.deadline)
	}
	return a.w.Write(p)
}
