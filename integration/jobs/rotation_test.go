package jobs_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// expectSigners checks that a webhook has a signature by each of the secrets, and no other.
func (h hook) expectSigners(t *testing.T, secrets ...string) {
	t.Helper()
	rig.Equal(t, h.path+": signatures", len(strings.Split(h.header.Get("Webhook-Signature"), " ")), len(secrets))
	for i, secret := range secrets {
		rig.Equal(t, fmt.Sprintf("%s: signed by secret %d", h.path, i+1), h.signedBy(t, secret), true)
	}
}

func TestACustomersOldSecretsSignUntilTheyAreEnded(t *testing.T) {
	t.Parallel()
	u, hooks := shared().customer(t, "open"), newReceiver(t)
	callback := func(path string) hook {
		accepted(t, u.withCallback("/edits", hooks.URL+path))
		return hooks.await(t, 1, to(path))[0]
	}
	const expiry = "data.old_secrets_expire_at"
	first := u.secret()
	rig.Equal(t, "the expiry before a rotation", u.get("/v1/notifications").JSON(expiry).Raw, "null")

	second := u.configure(`{"rotate_secret":true}`).JSON("data.secret").String()
	before := time.Now().Truncate(time.Second)
	settings := u.configure(`{"rotate_secret":true,"thresholds":[1],"url":"` + hooks.URL + `/alert"}`)
	third, rotated := settings.JSON("data.secret").String(), settings.JSON(expiry).Time().Add(-24*time.Hour)
	if rotated.Before(before) || rotated.After(time.Now()) {
		t.Errorf("the old secrets expire at %s, which is not 24 hours after the rotation", settings.JSON(expiry))
	}
	rig.Equal(t, "an old secret is shown", strings.Contains(string(settings.Body), second), false)
	expect(t, u.configure(settings.JSON("data").Raw), 200, "") // sending the settings back changes nothing
	callback("/twice").expectSigners(t, first, second, third)
	hooks.await(t, 1, to("/alert"))[0].expectSigners(t, first, second, third)

	rig.Equal(t, "the expiry once ended", u.configure(`{"end_old_secrets":true}`).JSON(expiry).Raw, "null")
	callback("/ended").expectSigners(t, third)

	fourth := u.configure(`{"rotate_secret":true,"end_old_secrets":true}`).JSON("data.secret").String()
	rig.Equal(t, "the secret stayed", fourth == third, false)
	callback("/leaked").expectSigners(t, fourth)
}

func TestTheOperatorsOldSecretSignsWhileItIsConfigured(t *testing.T) {
	t.Parallel()
	hooks := newReceiver(t)
	newSecret := base64.StdEncoding.EncodeToString([]byte("the operator's second secret"))
	app := func(path, secrets string) string {
		return fmt.Sprintf("%s\nwebhook %s%s %s", plans, hooks.URL, path, secrets)
	}
	c := startCluster(t, 1, func(c *rig.Config) {
		c.App, c.Env = app("/both", newSecret+" {env.OLD_SECRET}"), []string{"OLD_SECRET=" + operatorSecret}
	})
	alert := func(path string) hook {
		u := c.customer(t, "alerted")
		for range 8 {
			u.post("/extract")
		}
		return hooks.await(t, 1, to(path))[0]
	}
	alert("/both").expectSigners(t, newSecret, operatorSecret)

	config := c.nodes[0].Config
	config.App = app("/bad", newSecret+" c2hvcnQ=")
	rig.Contains(t, "a reload with a bad old secret", fmt.Sprint(c.nodes[0].Reload(config)), "old secret 1", "too short")
	config.App = app("/new", newSecret)
	rig.Must(t, c.nodes[0].Reload(config))
	alert("/new").expectSigners(t, newSecret)
}
