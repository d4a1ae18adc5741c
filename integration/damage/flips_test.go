package damage

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var flips = flag.Int("flips", 2, "how many stores get one bit of their directory flipped, each at an offset that its number decides")

func TestAFlippedBitGivesNoWrongAnswerAndARepairMendsIt(t *testing.T) {
	t.Parallel()
	for seed := range *flips {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			const count = 4
			n := start(t)
			importAccounts(t, n, count)
			revoked := rig.RunJSON[key](n, "key", "create", importedAccount(0))
			n.Run("key", "revoke", revoked.ID)
			earlier, _ := backUp(n, "earlier.tgz")
			ends[[]string{"killed", "stopped"}[seed%2]](n.Process)
			block := rig.DirectoryStream.LastBlock(t, n.DataDir())
			offset := rand.New(rand.NewPCG(uint64(seed), 0)).Int64N(rig.FileSize(t, block))
			t.Logf("flipping a bit of byte %d", offset)
			rig.FlipBit(t, block, offset)
			n.Start()

			right := map[string]int{revoked.Key: http.StatusUnauthorized}
			for i := range count {
				right[importedKey(i)] = http.StatusOK
			}
			for secret, want := range right {
				if answer := n.Post(secret, "/extract"); answer.Status != http.StatusServiceUnavailable {
					wantStatus(t, "before the repair, a key", answer, want)
				}
			}
			n.Run("restore", "--repair", earlier)
			for secret, want := range right {
				wantStatus(t, "after the repair, a key", n.Post(secret, "/extract"), want)
			}
			wantServed(t, n, n.Key(importedAccount(0)))
			rig.Equal(t, "the keys in a backup", rig.RunJSON[struct{ Keys int }](n, "backup", earlier).Keys, count+2)
		})
	}
}
