package ops

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestAccountIDsAreAnyText(t *testing.T) {
	n := start(t)
	ids := []string{"../a/b?c#d%2F", "01890a5d-ac96-774b-bcce-b302099a8057", "Müller & Söhne GmbH.", "ann+ocr@example.com", strings.Repeat("x", 256)}
	for _, id := range ids {
		charge(t, n, n.Account(id, "starter"), 2)
	}
	var listed []string
	for _, a := range rig.RunJSON[[]account](n, "account", "list") {
		listed = append(listed, a.ID)
		rig.Equal(t, "used", a.Used, 2)
	}
	rig.Equal(t, "the accounts, in order", fmt.Sprint(listed), fmt.Sprint(ids))
	rig.Contains(t, "the list", squeeze(n.Run("account", "list")), "Müller & Söhne GmbH. starter 2 15 active")
	rig.Contains(t, "the account", squeeze(n.Run("account", "show", ids[0])), "account "+ids[0], "included 10", "effective limit 15", "used 2", "remaining 13")
}

func TestOverridesAreSetAndCleared(t *testing.T) {
	n := start(t)
	secret := n.Account("acme", "open")
	set := rig.RunJSON[account](n, "account", "set", "acme", "--rate", "010", "--scans", "1")
	rig.Equal(t, "overrides", fmt.Sprint(set.Overrides), "[rate scans]")
	rig.Equal(t, "the rate", n.Post(secret, "/extract").Header.Get("X-RateLimit-Limit"), "10")
	rig.Equal(t, "past the account's own scans", n.Post(secret, "/extract").Code(), "quota_exhausted")

	n.Run("account", "set", "acme", "--clear", "scans")
	rig.Equal(t, "the rate that was left alone", n.Post(secret, "/extract").Header.Get("X-RateLimit-Limit"), "10")
	set = rig.RunJSON[account](n, "account", "set", "acme", "--clear", "rate", "--plan", "starter")
	rig.Equal(t, "after clearing", fmt.Sprint(set.Overrides, set.Plan, set.Used, set.Limit), fmt.Sprint([]string{}, "starter", 2, 15))

	config := n.Config
	config.App = "plan other"
	rig.Must(t, n.Reload(config))
	rig.Contains(t, "an account whose plan has gone", rig.RunJSON[account](n, "account", "show", "acme").Problem, `"starter"`)
}

func TestKeysAreShownOnceExpireAndAreRevoked(t *testing.T) {
	n := start(t)
	n.Run("account", "create", "acme", "--plan", "open")
	created := run(n, "key", "create", "acme", "--name", "für CI", "--expires", "90d")
	secret, alone := strings.CutSuffix(created.stdout, "\n")
	if !alone || !strings.HasPrefix(secret, "smk_") || strings.ContainsAny(secret, " \n") || created.stderr != "" {
		t.Fatalf("key create left %+v", created)
	}
	brief := rig.RunJSON[key](n, "key", "create", "acme", "--expires", "3s")
	rig.Eventually(t, time.Minute, "the key has expired", func() bool { return n.Get(brief.Key, "/v1/quota").Status == http.StatusUnauthorized })
	charge(t, n, secret, 1)

	keys := rig.RunJSON[[]key](n, "key", "list", "acme")
	rig.Equal(t, "the keys", fmt.Sprint(keys[0].Name, keys[0].State, keys[0].Key, keys[1].State), "für CIactiveexpired")
	rig.Equal(t, "days left", time.Until(keys[0].Expires).Round(24*time.Hour), 90*24*time.Hour)

	pasted := run(n, "key", "revoke", secret).refused(t, "key list")
	for range 2 {
		rig.Contains(t, "key revoke", n.Run("key", "revoke", keys[0].ID), "revoked")
	}
	rig.Equal(t, "a revoked key", n.Post(secret, "/extract").Status, http.StatusUnauthorized)
	listing := n.Run("key", "list", "acme")
	rig.Contains(t, "key list", squeeze(listing), keys[0].ID+" revoked")
	if strings.Contains(pasted+listing+n.Log(), secret) {
		t.Error("the key was repeated in an error, a listing or the log")
	}
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	n := start(t)
	n.Account("acme", "starter")
	n.Account("free", "open")
	before := n.Run("account", "list", "--json") + n.Run("key", "list", "acme")
	for line, cause := range map[string]string{
		"acount list":                              `no command "acount"`,
		"account remove acme":                      "it has create, delete, list, set, show",
		"account create":                           "account create ID --plan P",
		"account create Acme Inc --plan starter":   "wrong number of arguments",
		"account create new":                       "needs a plan",
		"account create new --plan gold":           `"gold" is not in the configuration`,
		"account create acme --plan open":          "exists already",
		"account create  --plan open":              "empty",
		"account create a\nb --plan open":          "control character",
		"account create M\xfcller --plan open":     "UTF-8",
		"account set acme --billing-id M\xfcller":  "--billing-id is not valid UTF-8",
		"key create acme --name M\xfcller":         "--name is not valid UTF-8",
		"grant acme 5 --reason f\xfcr":             "--reason is not valid UTF-8",
		"grant acme 5 --reason r --id \xfc":        "--id is not valid UTF-8",
		"statement --month 2020-01 --account \xfc": "--account is not valid UTF-8",
		"account create LONG --plan open":          "the limit is 256",
		"account set acme":                         "nothing to set",
		"account set acne --suspended":             `no account "acne"`,
		"account set acme --suspended false":       "--suspended=BOOL",
		"account set acme --rate 0":                "from 1 to",
		"account set acme --rate 1000000001":       "from 1 to",
		"account set acme --scans -1":              "from 0 to",
		"account set acme --scans 1000000000001":   "from 0 to",
		"account set acme --scans 1.5":             "whole number",
		"account set acme --scans 1 --clear scans": "both set and cleared",
		"account set acme --clear keys":            "cannot be cleared",
		"account set acme --clear plan":            "verify",
		"account show acne":                        `no account "acne"`,
		"account list --all":                       "unknown flag",
		"key create acne":                          `no account "acne"`,
		"key create acme --expires 2001-01-01":     "past",
		"key create acme --expires soon":           "a date",
		"key create acme --name LONG":              "the limit is 100",
		"key list acne":                            `no account "acne"`,
		"key revoke key_0123456789abcdef":          "not found",
		"maintenance yes":                          `"on" or "off"`,
		"grant acme 5":                             "reason is required",
		"grant acme 0 --reason r":                  "from 1 to",
		"grant acme -5 --reason r":                 "must not be negative",
		"grant acme five --reason r":               "whole number",
		"grant acme 5 --reason LONG":               "the limit is 500",
		"grant acne 5 --reason r":                  `no account "acne"`,
		"grant free 5 --reason r":                  "no limit",
		"receipt nothing":                          "no receipt",
		"receipt nothing --at noon":                "--at",
		"refund nothing --reason r":                "no receipt",
		"refund nothing":                           "reason is required",
		"statement":                                "--month is required",
		"statement --month 01/2027":                "YYYY-MM",
		"statement --month 2999-01":                "has not begun",
		"statement --month 2020-01 --account acne": `no account "acne"`,
		"statement --month 2020-01 --account=":     "--account is empty",
		"audit --since 2999-01":                    "has not begun",
		"import absent.csv":                        "no such file",
		"import .":                                 "is a folder",
		"backup absent/backup.tgz":                 "no such file",
		"backup .":                                 "regular file",
		"restore absent.tgz":                       "no such file",
	} {
		args := strings.Split(strings.ReplaceAll(line, "LONG", strings.Repeat("x", 501)), " ")
		run(n, args...).refused(t, cause)
	}
	rig.Equal(t, "what is stored", n.Run("account", "list", "--json")+n.Run("key", "list", "acme"), before)
}

func TestAccountsIdentifiedElsewhereNeedNoRecord(t *testing.T) {
	t.Parallel()
	config := site(t)
	config.Handler = "account {header.X-User} {header.X-Plan}\ndefault_plan trial"
	n := rig.Start(t, config)
	as := func(user, plan string) *rig.Response {
		return n.Do(rig.Request{Header: http.Header{"X-User": {user}, "X-Plan": {plan}}})
	}
	as("seen", "starter")
	seen := rig.RunJSON[account](n, "grant", "seen", "4", "--reason", "goodwill")
	rig.Equal(t, "an account with the plan of its last request", fmt.Sprint(seen.Plan, seen.Used, seen.Limit), "starter1 19")
	unseen := rig.RunJSON[account](n, "grant", "unseen", "1", "--reason", "goodwill")
	rig.Equal(t, "an account with the default plan", fmt.Sprint(unseen.Plan, unseen.Limit), "trial4")

	n.Run("account", "set", "banned", "--suspended")
	rig.Equal(t, "suspended before its first request", as("banned", "open").Code(), "account_suspended")
	n.Run("account", "set", "seen", "--plan", "single")
	rig.Equal(t, "the record's plan", as("seen", "starter").Header.Get("X-IDParse-Scans-Included"), "100")
	n.Run("account", "set", "seen", "--clear", "plan")
	rig.Equal(t, "the outside plan", as("seen", "starter").Header.Get("X-IDParse-Scans-Included"), "10")

	rig.Contains(t, "the list", squeeze(n.Run("account", "list")), "banned trial 0 3 suspended", "seen starter 3 19 active", "unseen trial 0 4 active")
	rig.Equal(t, "its keys", n.Run("key", "list", "unseen", "--json"), "[]\n")
	run(n, "key", "create", "unseen").refused(t, "account create")
}

func TestChangesHoldOnEveryNode(t *testing.T) {
	t.Parallel()
	config := site(t)
	servers := rig.StartNATS(t, 1)
	config.Store = servers.Store()
	nodes := rig.StartAll(t, 2, config)
	here, there := nodes[0], nodes[1]
	secret := here.Account("acme", "starter")
	for _, step := range []struct{ command, code string }{
		{"account show acme", ""},
		{"account set acme --suspended=true", "account_suspended"},
		{"account set acme --suspended=false", ""},
		{"maintenance on", "maintenance"},
		{"maintenance off", ""},
		{"account set acme --plan trial --scans 0", "quota_exhausted"},
		{"grant acme 5 --reason goodwill", ""},
		{"key revoke " + rig.RunJSON[[]key](there, "key", "list", "acme")[0].ID, "unauthorized"},
	} {
		here.Run(strings.Fields(step.command)...)
		// Far sooner than the minute after which a cached record would lapse by itself.
		rig.Eventually(t, 10*time.Second, step.command+" holds", func() bool { return there.Post(secret, "/extract?fail").Code() == step.code })
		rig.Equal(t, "maintenance", rig.RunJSON[status](there, "status").Maintenance, step.code == "maintenance")
	}
	rig.Contains(t, "status", squeeze(there.Run("status", "--check")), "ready yes", "connected to n0", "scanmeter_usage", "1 of 1")

	servers.Servers[0].Kill()
	run(here, "grant", "acme", "1", "--reason", "r").refused(t, "nothing was done")
	rig.Eventually(t, time.Minute, "status says that the node is not ready", func() bool { return !rig.RunJSON[status](here, "status").Ready })
	if checked := run(here, "status", "--check"); !checked.failed || !strings.Contains(checked.stderr, "not ready") {
		t.Errorf("status --check left %+v", checked)
	}
}

func TestTheNodeIsFoundAsReloadFindsIt(t *testing.T) {
	n := start(t)
	adapted, err := n.Caddy("adapt", "--config", n.Caddyfile())
	rig.Must(t, err)
	unnamed := write(t, n, "{\nadmin "+n.Admin()+"\n}")
	for _, args := range [][]string{nil, {"--config", n.Caddyfile()}, {"-c", write(t, n, adapted)}, {"--config", unnamed, "--adapter", "caddyfile"}} {
		if got := invoke(n, slices.Concat([]string{"status"}, args)...); got.failed || got.stderr != "" {
			t.Errorf("status %q left %+v", args, got)
		}
	}
	invoke(n, "status", "--address", "unix/"+filepath.Join(n.Dir, "absent.sock")).refused(t, "no node answers", "--address")
	invoke(n, "status", "--config", "absent").refused(t, "no such file")
	invoke(n, "status", "--config", write(t, n, `{"admin": {"disabled": true}}`)).refused(t, "switches the admin API off")
	invoke(n, "status", "--address", rig.Serve(t, http.NotFoundHandler())).refused(t, "not the admin API of a Caddy with Scanmeter")

	broken := n.Config
	broken.Handler = "default_plan absent"
	if n.Reload(broken) == nil {
		t.Fatal("a broken configuration was loaded")
	}
	rig.Equal(t, "ready after a failed reload", rig.RunJSON[status](n, "status").Ready, true)

	port := rig.Address(t)
	_, err = n.Caddy("reload", "--address", n.Admin(), "--config", write(t, n, fmt.Sprintf(`{"admin": {"listen": %q}}`, port)))
	rig.Must(t, err)
	invoke(n, "status", "--address", port).refused(t, "has no scanmeter app")
}
